import re
import runpy
from pathlib import Path


def test_the_api_program_runs():
    assert "NextItem" in runpy.run_path(str(Path(__file__).parents[1] / "api" / "pytorch.py"), run_name="__main__")


def test_the_manuals_page_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert runpy.run_path("page.py")["pooled"].shape == (2, 40)
    assert Path("delta1.safetensors").stat().st_size < 4000
