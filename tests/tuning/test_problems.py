"""The ways to name problems, through `tune --dry-run`."""

import json
import os
from pathlib import Path

import pytest
import torch
from ground_truth import lines

from tritongemm.benchmark.case import Case
from tritongemm.policy import table, target_named
from tritongemm.policy.entry import Entry
from tritongemm.policy.translation import config_for
from tritongemm.tuning.job import Hint, Job
from tritongemm.tuning.model import KNOWN
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.workload import read_workload

SIMT, CK = "cutlass_simt_sgemm_128x64_8x2_tn_align1", "a8w8_bpreshuffle_cktile_32x64x512_1x4x1_16x16x64_default"
FILES = {
    "regime,m,n,k,dtype\nflat,1,2,3,fp16\nmine,4,5,6,\nother,4,5,6,bf16\n": [
        Job(Case(1, 2, 3, "fp16", variant="flat")),
        Job(Case(4, 5, 6)),
    ],
    f"Operation,m,n,k,A,B,batch_count,split_k_slices\n{SIMT},1,2,3,f32:row,f32:column,4,2\n": [
        Job(Case(1, 2, 3, "fp32", "nt", 4), (Hint(SIMT, 2),))
    ],
    f"M,N,K,q_dtype_w,libtype,splitK,kernelName\n1,2,3,torch.int8,asm,3,{CK}\n1,2,3,torch.int8,ck,3,{CK}\n": [
        Job(Case(1, 2, 3, variant="int8"), (Hint(CK, 3), Hint(CK, 8)))
    ],
    "Validator,PT_VERSION,2.9\nGemmTunableOp_Half_TN,tn_2_1_3,Default,0.1\n"
    "GemmStridedBatchedTunableOp_BFloat16_NT,nt_5_4_6_B_7_ld_5_4_5\n": [
        Job(Case(1, 2, 3, "fp16", "nt")),
        Job(Case(4, 5, 6, "bf16", "tn", 7)),
    ],
}
LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "workload.csv").write_bytes(text.encode())
        return read_workload(tmp_path / "workload.csv")

    return read


@pytest.fixture
def listed(command, capsys):
    def listed(options, config=LLAMA):
        Path("config.json").write_text(json.dumps(config))
        assert command(f"tune {options} --dry-run --json") == 0
        rows = json.loads(capsys.readouterr().out)
        return [str(Case(**{name: value for name, value in row.items() if name != "kernels"})) for row in rows]

    return listed


@pytest.mark.parametrize("text", FILES, ids=["suite", "profiler", "aiter", "tunableop"])
def test_each_kind_of_file_reads_the_same_from_a_spreadsheet(read, text):
    saved = "\ufeffOur shapes\r\n\r\n" + text.replace(",", ";").replace("\n", "\r\n;;\r\n")
    for variant in (text, saved, text.replace(",", "\t"), text.replace("q_dtype_w", "Q dtype W")):
        assert read(variant) == (FILES[text], [])
    assert [job.case for job in read(text.upper()).jobs] == [job.case for job in FILES[text]]


def test_rows_with_no_kernel_here_are_counted_and_bad_rows_are_named_by_line(read):
    good, double = "GemmTunableOp_float_NN,nn_1_1_1\n", "GemmTunableOp_double_NN,nn_1_1_1\n"
    jobs, (note,) = read(good + 2 * double)
    assert len(jobs) == 1 and "2 of 3 rows left out, as no kernel here takes double" in note
    jobs, (note,) = read("m,n,k,dtype\n1,2,3,float64\n1,2,3,torch.Float16\n")
    assert jobs == [Job(Case(1, 2, 3, "fp16"))] and "no kernel here takes float64" in note
    with pytest.raises(ValueError, match="no kernel here takes double"):
        read(double)
    with pytest.raises(ValueError, match="line 3: expected an operator and a signature"):
        read(f"{good}\nGemmTunableOp_float_NN,nn_1_1\n")
    with pytest.raises(ValueError, match="line 2: the task cell is not as"):
        read("m,n,k,task\n1,1,1,[]\n")


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("aiter_a8w8_bpreshuffle_tuned_gemm", 17, Case(128, 128, 5120, variant="int8")),
        ("cutlass_profiler_report", 12, Case(16384, 16384, 16384, "fp32", "tt")),
        ("tunableop_results_vllm", 15, Case(64, 32000, 8192, "fp16")),
    ],
)
def test_real_files_give_their_shapes_and_kernels_that_run(read, name, count, first):
    if not (rows := lines(f"workloads/{name}.csv")):
        pytest.skip("needs the outside data")
    jobs, notes = read("\n".join(rows))
    assert (len(jobs), jobs[0].case, notes) == (count, first, [])
    target = target_named("sm90")
    for job in jobs:
        task = task_of(job.case)
        assert all(task.allows(config_for(hint.name, task.problem, target), target) for hint in job.hints)


def test_a_models_layers_whole_sharded_and_fused(listed):
    def sizes(options):
        return [each.split()[0] for each in listed(f"--model . --tokens 7 {options}")]

    assert sizes("") == ["7x4096x4096", "7x1024x4096", "7x14336x4096", "7x4096x14336", "7x128256x4096"]
    assert sizes("--tp 16") == ["7x256x4096", "7x128x4096", "7x4096x256", "7x896x4096", "7x4096x896", "7x8016x4096"]
    assert sizes("--fused") == ["7x6144x4096", "7x4096x4096", "7x28672x4096", "7x4096x14336", "7x128256x4096"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in sorted(KNOWN)),
        ("llama", {"num_key_value_heads": 2, "head_dim": 12}),
        ("phi3", {"num_key_value_heads": 2}),
    ],
    ids=str,
)
def test_the_layers_are_those_that_transformers_builds(listed, caplog, kind, options):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(kind, **options)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    built = set()
    for module in model.modules():
        for weight in (each for each in module.parameters(recurse=False) if each.dim() > 1):
            if hasattr(module, "nf"):
                built.add(f"1x{module.nf}x{module.nx} bf16 nn")
            elif not isinstance(module, torch.nn.Embedding):
                built.add("1x{}x{} bf16 nt".format(*weight.shape[-2:]))
    caplog.clear()
    assert set(listed("--model config.json --tokens 1 --dtype bf16", json.loads(config.to_json_string()))) == built
    assert not caplog.text


def test_another_architecture_is_listed_with_a_warning(listed, caplog):
    assert len(listed("--model . --tokens 1", LLAMA | {"model_type": "jamba"})) == 5
    assert "jamba is taken for a plain transformer" in caplog.text


def test_experts_take_their_share_and_what_convert_leaves_stays_dense(listed):
    text = LLAMA | {"num_local_experts": 8, "num_experts_per_tok": 2, "tie_word_embeddings": True}
    assert listed("--model . --tokens 64 --format int4", {"torch_dtype": "float16", "text_config": text}) == [
        "64x4096x4096 fp16 nt int4",
        "64x1024x4096 fp16 nt int4",
        "64x8x4096 fp16 nt",
        "16x28672x4096 fp16 nt",
        "16x4096x14336 fp16 nt",
        "64x128256x4096 fp16 nt",
    ]


def test_experts_may_be_grouped_and_layers_may_be_fp8(listed):
    mixture = LLAMA | {"num_local_experts": 8, "num_experts_per_tok": 2}
    found = listed("--model . --tokens 64 --variant grouped", mixture)
    assert found[2:5] == [
        "64x8x4096 bf16 nt",
        "8 x 128x28672x4096 bf16 nt grouped",
        "8 x 128x4096x14336 bf16 nt grouped",
    ]
    assert listed("--model . --tokens 64 --dtype fp8 --variant block --train")[:2] == [
        "64x4096x4096 fp8 nt block",
        "64x1024x4096 fp8 nt block",
    ]


def test_8_bit_rows_of_other_libraries_become_8_bit_products(read, listed):
    scaled = "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,tn_32_1_16_ld_16_16_32_rw_1_bias_None"
    assert read(scaled).jobs == [Job(Case(1, 32, 16, "fp8", variant="row"))]
    profiled = read("m,n,k,A,B\n1,2,3,e4m3:row,e5m2:column\n1,2,3,s8:row,s8:column\n")
    assert [str(job.case) for job in profiled.jobs] == ["1x2x3 fp8 nt tensor", "1x2x3 int8 nt"]
    Path("aiter.csv").write_text("M,N,K,q_dtype_w\n1,2,3,torch.int8\n1,2,3,torch.float8_e4m3fnuz\n")
    assert listed("--from aiter.csv --dtype fp8") == ["1x2x3 int8 nt row", "1x2x3 fp8 nt row"]


def test_shapes_take_the_options_and_are_listed_once(listed):
    assert listed("1x2x3 1x2x3 --dtype FP16 --layout nn --train") == ["1x2x3 fp16 nn", "1x3x2 fp16 nt", "3x2x1 fp16 tn"]
    assert listed("1x2x3 --format lossless") == ["1x2x3 bf16 nt lossless"]
    assert listed("1x2x3 --format int4 --variant swiglu") == ["1x2x3 bf16 nt int4+swiglu"]


def test_explain_names_the_table(command, capsys):
    config = config_for(SIMT, Case(64, 64, 64).problem, target_named("sm89"))
    table.append(table.new_file("sm89-test"), Entry("Mx64x64 bf16 nt", 64, 33, 64, config, 2.0, 3.0))
    assert command("explain 40x64x64 --arch sm89") == 0
    shown = capsys.readouterr().out
    assert str(config) in shown and "at M = 64 it took 2.0 us, and torch 3.0" in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune", "name some problems"),
        ("tune 8x8x8", "--dry-run"),
        ("tune 8x8x8 --tp 2", "name one with --model"),
        ("tune 8x8x8 --format int3", "unknown format 'int3'"),
        ("tune 8x8x8 --format int4 --dtype fp32", "a flat weight is fp16 or bf16"),
        ("tune --from missing.csv", "missing.csv"),
        ("tune --model .", "needs token counts"),
        ("tune --model . --tokens 1,0", "needs token counts"),
        ("tune --model . --tokens 1 --tp 3", "32 attention heads cannot be divided among 3 ranks"),
        ("tune --model empty.json --tokens 1", "states no hidden_size"),
        ("tune --model cut.json --tokens 1", "cut.json is not JSON"),
        ("warmup 8x8x8", "--arch sm90"),
        ("warmup 8x8x8 --arch sm10", "unknown architecture"),
    ],
)
def test_bad_input_exits_with_its_cause(command, monkeypatch, line, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(os, "environ", dict(os.environ))  # warmup unsets the interpreter's variable
    for name, text in {"config.json": json.dumps(LLAMA), "empty.json": "{}", "cut.json": "{"}.items():
        Path(name).write_text(text)
    assert message in command(line)
