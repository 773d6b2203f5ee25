"""What the import rules cannot see: a layer that asks about its device, or about torch's modes."""

import re

from helpers import ROOT

QUESTIONS = re.compile(
    r"\.is_(cpu|cuda|meta)\b|\.device\.type\b|autocast|is_grad_enabled|is_inference_mode"
    r"|torch\.(compiler|jit|_C)\b"
)


def test_layers_and_models_ask_about_no_device_or_mode():
    files = [file for part in ("nn", "models") for file in (ROOT / "graphnn" / part).rglob("*.py")]
    assert files
    assert [file.name for file in files if QUESTIONS.search(file.read_text("utf-8"))] == []
