"""The README's example: in this environment, through uv, and installed outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from support.needs import ROOT, missing

EXAMPLE = ROOT / "examples" / "edges.py"
SUCCESS = "of ONNX's reference evaluator"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tool(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def test_the_example_runs_in_tiles_without_spilling(tmp_path):
    output = run(sys.executable, EXAMPLE, "kept", cwd=tmp_path)
    assert "Fits in 2 MiB of VTCM on sm8650 with npu-opt's schedule" in output and SUCCESS in output
    assert {"edges.onnx", "inputs.npz", "program.mlir"} <= {path.name for path in (tmp_path / "kept").iterdir()}


def test_an_editable_install_needs_no_symlinks(tmp_path):
    (package := tmp_path / ".src" / "npu").mkdir(parents=True)
    shutil.copy(ROOT / ".src" / "npu" / "__init__.py", package)
    for name in ("compiler", "dialects", "passes", "tools"):
        (package / name).write_text(f"../../{name}")  # what git writes in place of a link
        shutil.copytree(ROOT / name, tmp_path / name)
    script = "import npu.compiler.program as found; print(found.__file__)"
    assert run(sys.executable, "-c", script, cwd=package.parent).strip() == str(tmp_path / "compiler" / "program.py")


@pytest.mark.slow
@pytest.mark.parametrize("symlinks", ["true", "false"])
def test_uv_alone_runs_the_example_in_a_fresh_clone(symlinks, tmp_path):
    run(tool("git"), "clone", "-c", f"core.symlinks={symlinks}", ROOT, "clone", cwd=tmp_path)
    assert SUCCESS in run(tool("uv"), "run", "examples/edges.py", cwd=tmp_path / "clone")
    assert run("git", "status", "--short", cwd=tmp_path / "clone") == ""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_example(source, tmp_path):
    uv, scripts = tool("uv"), tmp_path / "venv" / "bin"
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", scripts / "python", package, cwd=tmp_path)
    assert SUCCESS in run(scripts / "python", shutil.copy(EXAMPLE, tmp_path), "kept", cwd=tmp_path)
    run(scripts / "npu", "run", "kept", "--inputs", "kept/inputs.npz", "-o", "edges.npz", cwd=tmp_path)
    assert "hexagon." in run(scripts / "npu-opt", "kept/program.mlir", cwd=tmp_path)
