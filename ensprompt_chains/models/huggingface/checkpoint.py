"""Finds a model, checks that it can continue text, and picks its device. Loads no weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging import ERROR
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig

from ensprompt_chains.errors import EnspromptError, InputError, ModelError, look_up
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.models.huggingface.settings import Settings

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
_GENERATION_OPTIONS = (
    "max_new_tokens",
    "do_sample",
    "top_k",
    "top_p",
    "repetition_penalty",
    "stop",
)

DeviceMap = str | dict[str, int | str]


@dataclass(frozen=True, repr=False)
class Checkpoint:
    """A model's configuration and tokenizer, with the checked options of `load_model`."""

    source: str
    config: PreTrainedConfig
    tokenizer: Any
    settings: Settings
    chat: bool
    device: torch.device
    #: The arguments of `from_pretrained`; `hub` has those that say where the files are.
    loading: dict[str, Any]
    hub: dict[str, Any]

    @classmethod
    def of(
        cls,
        name: str,
        *,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        chat: bool = False,
        temperature: float = 0,
        seed: int = 0,
        device: str | int | None = None,
        dtype: str | torch.dtype | None = None,
        device_map: DeviceMap | None = None,
        **others: Any,
    ) -> Self:
        if "base_url" in others:
            raise InputError(f"A local model has no base URL. For a server, use 'openai:{name}'.")
        # Generation options that are spelled as in transformers must not reach the constructor.
        generating = {key: others.pop(key) for key in [*others] if key in _GENERATION_OPTIONS}
        settings = Settings.of(
            max_tokens=max_tokens, temperature=temperature, seed=seed, **generating
        )
        dtype = others.pop("torch_dtype", dtype)
        if isinstance(dtype, str):
            dtype = look_up("dtype", dtype, DTYPES)
        if device is not None and device_map is not None:
            raise InputError("Give either device or device_map, not both.")
        place = _device("cpu" if _only_cpu(device_map) else device)
        if device is None and device_map is None and place.type == "cuda":
            device_map = "auto"
        folder = Path(name).expanduser()
        source = str(folder.resolve()) if folder.is_dir() else name
        hub = {key: others[key] for key in HUB_OPTIONS if key in others}
        with reading(name):
            config = _causal_config(source, hub)
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, **hub)
            if not tokenizer.encode("a", add_special_tokens=False):
                raise ModelError(f"{name} has no tokenizer. Save one into the model's folder.")
        placing = {
            "dtype": dtype or _fitting_dtype(place, config),
            "device_map": device_map or place,
        }
        loading = {"trust_remote_code": False} | others | placing
        return cls(source, config, tokenizer, settings, chat, place, loading, hub)


def context_of(config: PreTrainedConfig) -> int | None:
    """How many tokens the prompt and the reply may have together, if there is a limit."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)


def _causal_config(name: str, hub: dict[str, Any]) -> PreTrainedConfig:
    try:
        config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    except OSError as error:
        raise ModelError(
            f"Cannot find the model {name!r}. Give a folder that holds config.json, or a name on "
            "the Hugging Face hub. That needs a connection, and `hf auth login` if it is gated."
        ) from error
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    )
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder
    if config.is_encoder_decoder or not is_causal:
        kind = "seq2seq" if config.is_encoder_decoder else "non-generating"
        raise ModelError(
            f"{name} is a {kind} model ({config.model_type}). Use a causal, decoder-only model, "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    return config


def _only_cpu(device_map: DeviceMap | None) -> bool:
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    return set(places) <= {"cpu", "disk"}


def _device(wanted: str | int | None) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True)
    if wanted is None:
        return best or torch.device("cpu")
    valid = ["cpu"]
    if best:
        valid += [best.type, *(f"{best.type}:{i}" for i in range(torch.accelerator.device_count()))]
    name = f"{best.type}:{wanted}" if best and isinstance(wanted, int) else str(wanted)
    return torch.device(look_up("device", name, {one: one for one in valid}))


def _fitting_dtype(device: torch.device, config: PreTrainedConfig) -> torch.dtype:
    """Half precision on an accelerator: the checkpoint's own kind, or else the safer bfloat16."""
    if device.type == "cpu":
        return torch.float32
    lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
    return torch.float16 if lacks_bfloat16 or config.dtype == torch.float16 else torch.bfloat16


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Silence transformers, and explain its failures. Download bars are the hub's, and stay."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity(ERROR)
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    except EnspromptError:
        raise
    except Exception as error:  # Each file format and back end has exceptions of its own.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot load {name}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
