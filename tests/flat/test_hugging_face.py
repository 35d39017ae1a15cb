"""Converted transformers: generation, PEFT, and folders."""

import copy
import json

import pytest
import torch
from support import error

import tritongemm as tg

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

TOKENS = torch.tensor([[3, 1, 4, 15, 9]])
TARGETS = {"llama": ["q_proj", "down_proj"], "gpt2": ["c_proj"]}


def tiny(kind):
    if kind == "llama":
        sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=64, **sizes)
    else:
        config = transformers.GPT2Config(
            vocab_size=64, n_embd=64, n_inner=192, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2
        )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits


def assert_same_state(model, other):
    theirs = other.state_dict()
    assert list(model.state_dict()) == list(theirs)
    assert all(torch.equal(value.cpu(), theirs[key].cpu()) for key, value in model.state_dict().items())


@pytest.mark.parametrize(("kind", "layers"), [("llama", 8), ("gpt2", 4)])
def test_a_converted_model_generates_and_goes_back(device, kind, layers):
    original = tiny(kind).to(device)
    model = tg.convert(copy.deepcopy(original))
    assert sum(isinstance(module, tg.FlatLinear) for module in model.modules()) == layers
    assert error(logits(model), logits(original).double()) < 0.02
    output = model.generate(TOKENS.to(device), max_new_tokens=2, min_new_tokens=2, do_sample=False)
    assert output[0, 5] == logits(model)[0, -1].index_fill(0, output.new_tensor([2]), -torch.inf).argmax()
    assert_same_state(model, original)
    assert repr(tg.unconvert(model)) == repr(original)
    assert torch.equal(logits(model), logits(original))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("convert_first", [False, True])
def test_lora_trains_and_merges_only_after_unconvert(device, kind, convert_first):
    peft = pytest.importorskip("peft")
    base, config = tiny(kind).to(device), peft.LoraConfig(target_modules=TARGETS[kind], init_lora_weights=False)
    model = peft.get_peft_model(tg.convert(base) if convert_first else base, config, autocast_adapter_dtype=False)
    tg.convert(model).eval()
    assert not any("lora" in name for name, module in model.named_modules() if isinstance(module, tg.FlatLinear))
    plain = tg.unconvert(copy.deepcopy(model))
    for each in (model, plain):
        each(TOKENS.to(device), labels=TOKENS.to(device)).loss.backward()
    adapters = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    assert len(adapters) == sum(each.requires_grad for each in plain.parameters()) == 4
    assert all(error(grad, plain.get_parameter(name).grad.double()) < 0.05 for name, grad in adapters.items())

    expected = logits(model).double()
    with pytest.raises(RuntimeError, match="unconvert"):
        model.merge_and_unload()
    assert torch.equal(logits(model).double(), expected)
    assert error(logits(copy.deepcopy(model).unload()), expected) > 0.05
    assert error(logits(tg.unconvert(model).merge_and_unload()), expected) < 0.02


@pytest.mark.parametrize("convert_first", [False, True])
def test_a_layer_that_peft_trains_whole_is_not_flat(convert_first):
    peft = pytest.importorskip("peft")
    base, config = tiny("llama"), peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"])
    model = tg.convert(peft.get_peft_model(tg.convert(base) if convert_first else base, config))
    model(TOKENS, labels=TOKENS).loss.backward()
    assert base.lm_head.modules_to_save["default"].weight.grad.any()


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("format", [None, "lossless", "int4"])
def test_load_opens_plain_and_converted_folders(device, tmp_path, kind, format):
    model = tiny(kind)
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(tmp_path / "plain")
    tg.convert(model, format).save_pretrained(tmp_path / "converted", max_shard_size="20KB")
    for loaded in (tg.load(tmp_path / "plain", format, device), tg.load(tmp_path / "converted", device=device)):
        assert_same_state(loaded, model)
        assert {each.device for each in (*loaded.parameters(), *loaded.buffers())} == {device}
        assert tg.coverage(loaded) == tg.coverage(model)
        assert (loaded.generation_config.max_new_tokens, loaded.training) == (7, False)

    if format is None:
        assert_same_state(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "converted"), model)
    else:
        with pytest.raises(RuntimeError, match="mismatch"):
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "converted")


def test_records_are_never_saved_joined(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.NomicBertConfig(vocab_size=64, **sizes)  # its files hold Q, K and V as one
    model = tg.convert(transformers.AutoModel.from_config(config, dtype=torch.bfloat16), "int8")
    with pytest.raises(RuntimeError, match="save_original_format=False"):
        model.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert_same_state(tg.load(tmp_path, device="cpu"), model)


def test_an_fp32_folder_needs_a_dtype(tmp_path):
    model = tiny("gpt2").float()
    model.save_pretrained(tmp_path)
    with pytest.raises(TypeError, match=r"dtype torch\.float32"):
        tg.load(tmp_path, device="cpu")
    assert_same_state(tg.load(tmp_path, "int8", "cpu", dtype=torch.float16), tg.convert(model.half(), "int8"))


def test_a_bad_folder_is_refused_with_the_cause(tmp_path):
    tg.convert(tiny("llama"), "int8").save_pretrained(tmp_path)
    file, config, key = tmp_path / "model.safetensors", tmp_path / "config.json", "lm_head.weight"
    state = safetensors.load(whole := file.read_bytes())

    def refused(message, **options):
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            tg.load(tmp_path, device="cpu", **options)

    refused("takes this flat weight", dtype=torch.float16)
    refused("already quantized", format="int4")
    file.write_bytes(whole[:-1])
    refused("damaged or cut short")
    file.write_bytes(safetensors.save(state | {key: state[key][:-1]}))
    refused(f"{key} .* cut short")
    file.write_bytes(safetensors.save({name: value for name, value in state.items() if name != key}))
    refused(f"lacks 1 .* {key}")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": ["Unheard"]}))
    refused("Unheard")
    file.unlink()
    refused("neither model.safetensors")
    config.unlink()
    refused("no config.json")


def test_real_weights_shrink_and_come_back_exactly():
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    if not isinstance(file, str):
        pytest.skip("needs SmolLM2-135M-Instruct in Hugging Face's cache")
    weights = [value for key, value in safetensors.load_file(file).items() if ".layers.0." in key and value.dim() == 2]
    assert {weight.shape[1] for weight in weights} == {576, 1536}
    for weight in weights:
        for format, most in (("int4", 0.27), ("int8", 0.51), ("lossless", 0.77)):
            assert (flat := tg.preshuffle(weight, format)).nbytes <= most * weight.nbytes
        assert torch.equal(flat.unshuffle().view(torch.int16), weight.view(torch.int16))
