"""`convert`, the layers that it makes, and their state. The sizes are chosen so that few kernels serve."""

import copy
import io
import logging

import pytest
import torch
from support import error, on_our_kernels, randn
from torch import nn

import tritongemm as tg


def mlp(device="cpu"):
    return nn.Sequential(nn.Linear(64, 192), nn.GELU(), nn.Linear(192, 64)).to(device, torch.bfloat16)


def flat_names(model):
    return [name for name, module in model.named_modules() if isinstance(module, tg.FlatLinear)]


def assert_close(result, expected):
    assert error(result, expected.double()) < 0.02


def test_convert_and_unconvert_keep_the_layers_their_hooks_and_every_bit(device):
    model, x, seen = mlp(device), randn(3, 64, device=device), []
    model[2].requires_grad_(False)
    before, layer, expected = copy.deepcopy(model), model[0], model(x)
    layer.register_forward_hook(lambda *_: seen.append(True))
    assert tg.convert(model, "lossless") is model
    assert (flat_names(model), model[0], layer.flat.format) == (["0", "2"], layer, "lossless")
    assert sum(each.nbytes for each in (*model.parameters(), *model.buffers())) < 0.82 * 2 * 2 * 64 * 192
    with on_our_kernels(calls=2):
        assert_close(model(x), expected)
    assert seen == [True]

    assert type(tg.unconvert(model)[0]) is nn.Linear
    for (name, now), (old_name, old) in zip(model.named_parameters(), before.named_parameters(), strict=True):
        assert (name, now.requires_grad) == (old_name, old.requires_grad)
        assert torch.equal(now, old)


def test_it_reports_what_it_left(caplog):
    model = nn.ModuleDict(
        {
            "embedding": nn.Embedding(64, 64),
            "head": nn.Linear(64, 64, bias=False),
            "blocks": nn.ModuleList(nn.Linear(64, 64, bias=False) for _ in range(3)),
            "experts": nn.ParameterList([torch.ones(3, 64, 64)]),
        }
    ).bfloat16()
    model.head.weight = model.embedding.weight
    model.router = nn.Linear(64, 64, bias=False)
    with caplog.at_level(logging.INFO, "tritongemm"):
        tg.convert(model, skip="blocks.1")
    assert flat_names(model) == ["blocks.0", "blocks.2"]
    assert {name: reason for name, (_, reason) in tg.coverage(model).left.items()} == {
        "embedding.weight": "tied",
        "blocks.1.weight": "skipped",
        "experts.0": "3-D weights",
        "router.weight": "torch.float32",
    }
    assert "25.0% of the weights are flat" in caplog.text
    assert "left 37.5%, 3-D weights: experts.0" in caplog.text


def test_modules_that_read_their_childs_weight_keep_working(device):
    layer = nn.TransformerEncoderLayer(64, 2, 192, batch_first=True).to(device, torch.bfloat16).eval()
    x = randn(2, 5, 64, device=device)
    with torch.no_grad():
        expected = layer(x)
        with on_our_kernels(calls=2):
            assert_close(tg.convert(layer)(x), expected)


def test_the_weight_reads_as_a_tensor(device):
    model, x = mlp(device), randn(3, 64, device=device)
    before, layer = model[0].weight.detach().clone(), tg.convert(model)[0]
    assert (layer.weight.shape, layer.weight.dtype, layer.weight.requires_grad) == (before.shape, before.dtype, False)
    assert torch.equal(layer.weight.data.T[3:], before.T[3:])
    assert torch.equal(layer.weight.float().add_(1), before.float() + 1)
    assert torch.equal(copy.deepcopy(layer.weight), before)
    assert layer.weight.detach().cpu().tolist() == before.tolist()
    with on_our_kernels(calls=2):
        assert torch.equal(nn.functional.linear(x, layer.weight, layer.bias), layer(x))


WRITES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "data": lambda layer: layer.weight.data.copy_(torch.zeros(192, 64)),
    "index": lambda layer: layer.weight.__setitem__(0, 1),
    "view of a view": lambda layer: layer.weight.detach().t()[0].zero_(),
    "chunk": lambda layer: layer.weight.chunk(2)[1].zero_(),
    "out": lambda layer: torch.neg(randn(192, 64), out=layer.weight),
    "foreach": lambda layer: torch._foreach_zero_([layer.weight]),
    "init": lambda layer: layer.reset_parameters(),
    "set data": lambda layer: setattr(layer.weight, "data", randn(192, 64)),
    "assign": lambda layer: setattr(layer, "weight", nn.Parameter(randn(192, 64))),
    "train": lambda layer: layer.weight.requires_grad_(),
    "set requires_grad": lambda layer: setattr(layer.weight, "requires_grad", True),
    "compiled": lambda layer: torch.compile(lambda: layer.weight.mul_(2), backend="eager")(),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_raises_and_changes_nothing(write, mode):
    layer = tg.convert(mlp())[0]
    before = layer.flat.unshuffle()
    with mode(), pytest.raises(RuntimeError, match="unconvert"):
        WRITES[write](layer)
    assert torch.equal(layer.flat.unshuffle(), before)


ENTRY_WRITES = {
    "in place": lambda entry: entry.mul_(2),
    "data": lambda entry: entry.data.zero_(),
    "index": lambda entry: entry.__setitem__(0, 1),
    "view of a view": lambda entry: entry.detach().t().chunk(2)[1].zero_(),
    "out": lambda entry: torch.neg(entry, out=entry),
    "foreach": lambda entry: torch._foreach_zero_([entry]),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", ENTRY_WRITES)
def test_a_write_to_the_state_dict_reaches_the_layer(write, mode):
    plain = mlp()
    converted = tg.convert(copy.deepcopy(plain))
    with mode():
        for model in (plain, converted):
            ENTRY_WRITES[write](model.state_dict()["0.weight"])
    assert torch.equal(converted[0].weight, plain[0].weight)


def test_the_weight_is_a_read_only_array():
    layer = nn.Linear(64, 8).half()
    before = layer.weight.detach().numpy()
    array = tg.convert(layer).weight.numpy()
    assert (array == before).all() and not array.flags.writeable


def test_a_write_to_a_plain_copy_raises():
    with pytest.raises(RuntimeError, match="Inplace update"):
        tg.convert(nn.Linear(65, 8).bfloat16()).state_dict()["weight"].zero_()


def test_a_write_that_damages_a_record_raises():
    model = tg.convert(mlp(), "int8")
    before = model[0].words.clone()
    with pytest.raises(ValueError, match="damaged"):
        model.state_dict()["0.weight"].data[100:].zero_()
    assert torch.equal(model[0].words, before)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("format", [None, "int4"])
def test_a_distributed_checkpoint_loads_in_place(tmp_path, format):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    model, other = tg.convert(mlp(), format), tg.convert(mlp(), format)
    checkpoint.save(model.state_dict(), checkpoint_id=tmp_path)
    checkpoint.load(other.state_dict(), checkpoint_id=tmp_path)
    assert torch.equal(other[0].words, model[0].words)


def test_state_can_be_assigned_to_a_model_on_the_meta_device():
    model, x = tg.convert(mlp()), randn(3, 64)
    for other in (mlp("meta"), tg.convert(mlp()).to("meta")):
        other.load_state_dict(model.state_dict(), assign=True)
        assert_close(other(x), model(x))


def test_a_cast_unconverts_and_leaves_a_model_that_works():
    plain, x = nn.Sequential(nn.LayerNorm(64).bfloat16(), mlp()), randn(3, 64, dtype=torch.float32)
    model = tg.convert(copy.deepcopy(plain), "lossless").type(torch.bfloat16)
    assert torch.equal(model[1][0].weight, plain[1][0].weight) and flat_names(model)
    with pytest.warns(UserWarning, match="unconverts"):
        model.float()
    assert torch.equal(model(x), plain.float()(x))
    assert not model[1][0].weight.requires_grad


def test_a_forward_that_a_hook_has_kept_outlives_unconvert():
    layer, x = tg.convert(mlp())[0], randn(3, 64)
    kept = layer.forward
    assert torch.equal(tg.unconvert(layer)(x), kept(x))


@pytest.mark.parametrize("format", [None, "lossless", "int4"])
def test_state_survives_torch_save_safetensors_and_copies(device, format):
    safetensors = pytest.importorskip("safetensors.torch")
    model, file = tg.convert(mlp(device), format), io.BytesIO()
    torch.save(model.state_dict(), file)
    states = (
        torch.load(io.BytesIO(file.getvalue()), weights_only=True),
        safetensors.load(safetensors.save(model.state_dict())),
    )
    others = [tg.convert(mlp(device)) for _ in states]
    for other, state in zip(others, states, strict=True):
        assert sorted(state) == sorted(mlp().state_dict())
        other.load_state_dict(state)
    torch.save(model, file := io.BytesIO())
    others += [
        copy.deepcopy(model).cpu().to(device, torch.bfloat16),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ]
    for other in others:
        assert other[2].flat.format == format
        assert other[2].words.data_ptr() != model[2].words.data_ptr()
        assert torch.equal(other[2].words, model[2].words)
        assert torch.equal(other[2].bias, model[2].bias)


def test_plain_and_converted_checkpoints_meet():
    plain, converted = mlp(), tg.convert(mlp(), "int8")
    address = converted[0].words.data_ptr()
    converted.load_state_dict(plain.state_dict())
    assert torch.equal(converted[0].words, tg.preshuffle(plain[0].weight, "int8").words)
    assert converted[0].words.data_ptr() == address
    with pytest.raises(RuntimeError, match="size mismatch"):
        plain.load_state_dict(converted.state_dict())


def test_a_bad_checkpoint_is_refused_by_name_and_the_layer_stays():
    model, state = tg.convert(mlp(), "int4"), tg.convert(mlp(), "int4").state_dict()
    before = model[0].words.clone()
    for stored, message in ((state["0.weight"][:-1], "cut short"), (state["2.weight"], "mismatch")):
        with pytest.raises(RuntimeError, match=f"0.weight: .*{message}"):
            model.load_state_dict(state | {"0.weight": stored})
    del state["0.weight"]
    assert model.load_state_dict(state, strict=False).missing_keys == ["0.weight"]
    assert torch.equal(model[0].words, before)


def test_bad_requests_change_nothing():
    model = mlp()
    model[2].weight.data[0, 0] = torch.inf
    for options, message in (
        ({"format": "int4"}, "weight of 2 has non-finite"),
        ({"format": "nf4"}, "unknown format"),
        ({"skip": ["lm_head"]}, "names no module"),
    ):
        with pytest.raises(ValueError, match=message):
            tg.convert(model, **options)
    with pytest.raises(TypeError, match=r"dtype torch\.float32"):
        tg.convert(model.float())
    assert not flat_names(model)


def test_converting_again_never_rounds_twice():
    model = tg.convert(tg.convert(mlp(), "lossless"), "int8")
    assert tg.convert(model)[0].flat.format == tg.convert(model, "int8")[0].flat.format == "int8"
    with pytest.raises(ValueError, match="already quantized"):
        tg.convert(model, "int4")


def test_running_out_of_memory_leaves_a_model_that_works(device, monkeypatch):
    def pack_only_the_first(weight, *options, device):
        if len(weight) == 64:
            raise torch.OutOfMemoryError
        return tg.preshuffle(weight, *options, device=device)

    model, x = mlp(), randn(3, 64)
    expected = model(x)
    monkeypatch.setattr("tritongemm.ops.flat.convert.preshuffle", pack_only_the_first)
    with pytest.raises(torch.OutOfMemoryError):
        tg.convert(model, device=device)
    assert flat_names(model) == ["0"]
    assert_close(model(x), expected)


def test_a_converted_model_compiles_whole(device):
    model, x = tg.convert(mlp(device)), randn(3, 64, device=device)
    with torch.no_grad():
        assert torch.equal(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
