"""The file that holds a model, a checkpoint or a graph: safetensors, versioned and checksummed."""

import json
import mmap
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphnn.data.readers.files import PathLike
from graphnn.data.writing import replacing

VERSION = 2

# Without it, Linux refuses a private mapping that is larger than memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_TYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    **{"U8": torch.uint8, "BOOL": torch.bool, "C64": torch.complex64},
}
_OPENED_BY = {"model": "graphnn.load", "graph": "graphnn.data.open_graph", "checkpoint": "fit"}


def write(
    path: PathLike,
    kind: str,
    description: Any,
    tensors: Mapping[str, Tensor],
    inputs: Iterable[Path | str] = (),
) -> None:
    """`inputs` are the files that the contents came from. Only one of this kind may be replaced."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    plain, storages = {}, set()
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.dtype not in _TYPES.values():
            raise TypeError(f"{name} cannot be saved: it is not a tensor of ordinary numbers")
        tensor = tensor.detach().cpu().to_dense().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.clone() if storage in storages else tensor  # as for tied weights
        storages.add(storage)
    text = json.dumps(description)
    metadata = {"graphnn": kind, "format_version": str(VERSION), "description": text}
    metadata |= {"header_checksum": checksum(text, _shapes(plain)), "checksum": checksum(plain)}
    with replacing(path, () if kind_of(path) == kind else inputs) as partial:
        try:
            save_file(plain, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from error


def read(path: PathLike, kind: str, verify: bool = True) -> tuple[Any, dict[str, Tensor]]:
    """The description, and tensors that are mapped from the file. Writing to them never alters it.

    Without `verify`, everything is checked but the tensors' contents.
    """
    from safetensors import SafetensorError, safe_open

    file = Path(path).expanduser()
    with file.open("rb") as stream:
        try:
            with safe_open(file, "numpy") as opened:  # this checks every size and offset
                metadata = opened.metadata() or {}
            _check_kind(metadata, kind, file)
            tensors = _mapped(stream)
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise ValueError(f"{file} is damaged, or is no graphnn {kind}: {error}") from error
    text = metadata.get("description")
    is_whole = metadata.get("header_checksum") == checksum(text, _shapes(tensors))
    if not is_whole or (verify and metadata.get("checksum") != checksum(tensors)):
        raise ValueError(f"{file} is damaged: its contents no longer match their checksum")
    return json.loads(text or ""), tensors


def checksum(*parts: Any) -> str:
    """Of values that JSON can hold, and of tensors by name."""
    import xxhash

    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, Mapping):
            for name in sorted(part):
                values = part[name].detach().cpu().to_dense().contiguous().view(-1)
                digest.update(values.view(torch.uint8).numpy() if values.numel() else b"")
        else:
            digest.update(json.dumps(part).encode())
    return digest.hexdigest()


def as_tensor(value: Any, **options: Any) -> Tensor:
    """As JSON, for what may be too long for the header, which holds 100 MB at most."""
    return torch.frombuffer(bytearray(json.dumps(value, **options).encode()), dtype=torch.uint8)


def from_tensor(text: Tensor) -> Any:
    return json.loads(text.numpy().tobytes())


def kind_of(path: PathLike) -> str | None:
    from safetensors import SafetensorError, safe_open

    if not (file := Path(path).expanduser()).is_file():
        return None
    try:
        with safe_open(file, "numpy") as opened:
            return (opened.metadata() or {}).get("graphnn")
    except (SafetensorError, OSError):
        return None


def _shapes(tensors: Mapping[str, Tensor]) -> list[Any]:
    return [(name, str(tensors[name].dtype), [*tensors[name].shape]) for name in sorted(tensors)]


def _check_kind(metadata: Mapping[str, str], kind: str, file: Path) -> None:
    found, version = metadata.get("graphnn"), metadata.get("format_version")
    if found != kind:
        hint = f"; it is a {found}, for {_OPENED_BY[found]}" if found in _OPENED_BY else ""
        raise ValueError(f"{file} is damaged, or is no graphnn {kind}{hint}")
    if version not in [str(number) for number in range(1, VERSION + 1)]:
        raise ValueError(
            f"{file} has format version {version}, and this release reads up to {VERSION}; "
            "upgrade graphnn, or restore the file if it is damaged"
        )


def _mapped(stream: Any) -> dict[str, Tensor]:
    options: dict[str, Any] = {"access": mmap.ACCESS_COPY}
    if sys.platform == "linux":
        options = {"flags": mmap.MAP_PRIVATE | _NO_RESERVE}
    memory = mmap.mmap(stream.fileno(), 0, **options)
    start = 8 + int.from_bytes(memory[:8], "little")
    header = json.loads(memory[8:start])
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        dtype, (begin, end) = _TYPES[entry["dtype"]], entry["data_offsets"]
        if (start + begin) % dtype.itemsize:
            raise RuntimeError(f"{name} is not aligned")
        flat = torch.empty(0, dtype=dtype, device="cpu")
        if count := (end - begin) // dtype.itemsize:
            flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=start + begin)
        tensors[name] = flat.view(entry["shape"])
    return tensors
