import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import depthcli
from depthcli import DepthcliError, ModelSpec, Recipe
from support import TINY_DATA_FLAGS, noise_image, save

EXAMPLE = Path(__file__).parents[2] / "plugins" / "example"
REGISTER = "import depthcli\n@depthcli.hookimpl\ndef register_models(register):\n    register({})"


def python(*arguments, status=0):
    """A new process, which also sees what is installed in ./site."""
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def pip_install(project):
    python(
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
        Path(project).absolute(),
    )


def fake_plugin(name, source):
    save(f"site/{name}.py", source)
    save(f"site/{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    save(f"site/{name}-1.dist-info/entry_points.txt", f"[depthcli]\n{name} = {name}\n")


def test_a_new_model_works_with_every_command(cli):
    cli("plugins", "new", "my-net")
    pip_install("depthcli-my-net")
    python("-m", "pytest", "-q", "depthcli-my-net")
    assert "--width N" in python("-m", "depthcli", "train", "my-net", "--help").stdout
    python("-m", "depthcli", "train", "my-net", *TINY_DATA_FLAGS, "--steps", 2, "--width", 8, "--out", "run")
    python("-m", "depthcli", "export", "run", "--out", "m.onnx")
    python("-m", "depthcli", "predict", save("a.png", noise_image()), "--model", "run")
    results = json.loads(python("-m", "depthcli", "eval", "run", "m.onnx", *TINY_DATA_FLAGS, "--json").stdout)[
        "results"
    ]
    assert results[0]["metrics"]["abs_rel"] == pytest.approx(results[1]["metrics"]["abs_rel"], rel=1e-2)
    assert "Install the package 'depthcli-my-net'" in cli("predict", "a.png", "--model", "run", status=1).stderr
    assert "is not empty" in cli("plugins", "new", "my-net", status=1).stderr


def test_a_new_dataset_passes_its_own_test(cli):
    cli("plugins", "new", "lab", "--dataset")
    pip_install("depthcli-lab")
    python("-m", "pytest", "-q", "depthcli-lab")


@pytest.mark.parametrize("name", ["My Net", "../x", "eigen", "mono", "net-"])
def test_impossible_names(cli, name):
    cli("plugins", "new", name, status=2)
    assert not any(Path().iterdir())


def test_the_example_distribution():
    pip_install(shutil.copytree(EXAMPLE, "example"))
    assert python("-m", "depthcli", "plugins", "check", "mean-map").stdout.split() == ["ok", "model", "mean-map"]


def test_broken_and_clashing_plugins_are_named_and_stop_nothing():
    fake_plugin("crashes", "raise RuntimeError('boom')")
    fake_plugin("misspelt", REGISTER.format("1").replace("register_models", "register_model"))
    fake_plugin("rival", REGISTER.format("depthcli.ModelSpec('simple', '', 'x:y')"))
    fake_plugin("hollow", REGISTER.format("depthcli.ModelSpec('hollow', '', 'nowhere:Net')"))
    done = python("-m", "depthcli", "plugins", "list", "--json")
    assert {"eigen", "hollow"} <= {model["name"] for model in json.loads(done.stdout)["models"]}
    assert all(text in done.stderr for text in ("'crashes' of crashes is skipped", "boom", "'misspelt' of misspelt"))
    told = python("-m", "depthcli", "train", "simple", "--data", "synthetic", status=1).stderr.splitlines()[-1]
    assert "rival" in told and "depthcli" in told
    assert "nowhere:Net" in python("-m", "depthcli", "plugins", "check", "hollow", status=1).stdout


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "plugins list",
        "train --help",
        "train dino --help",
        "predict --help",
        "eval --help",
        "data info --help",
    ],
)
def test_help_and_listing_import_nothing_heavy(command):
    imported = python("-X", "importtime", "-m", "depthcli", *command.split()).stderr.split()
    assert "click" in imported and not {"torch", "numpy", "rich"} & set(imported)


def test_weights_can_come_from_the_hub(install, tiny_run, monkeypatch):
    asked = []
    monkeypatch.setattr("depthcli.plugin.models.fetch", lambda *names: asked.append(names) or tiny_run / names[1])
    install(ModelSpec("published", "", "x:y", weights="hf:someone/net"))
    assert depthcli.load("published").kind == "depth" and asked == [("someone/net", "model.safetensors")]


class Faulty(depthcli.Network):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.layer, self.unsaved = fault, torch.nn.Conv2d(3, 1, 1), random.random()
        self.size_multiple = 1 if fault == "odd sizes" else None

    def forward(self, views):
        depth = self.layer(views.image).exp()
        return {
            "shape": lambda: depth.expand(-1, 2, -1, -1),
            "no gradient": lambda: 0 * depth + 1,
            "odd sizes": lambda: depth.view(-1, 1, 24, 32),
            "state": lambda: depth + self.unsaved,
        }[self.fault]()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"must return \(B, h, w\)"),
        ("no gradient", "no weight changes"),
        ("odd sizes", "at odd sizes"),
        ("state", "saving and loading"),
    ],
)
def test_the_contract_catches_faults(install, fault, message):
    install(ModelSpec("faulty", "", lambda: Faulty(fault), recipe=Recipe(size=(32, 24))))
    with pytest.raises(DepthcliError, match=message):
        depthcli.check_model("faulty")


def test_everything_registered_meets_the_contract(cli):
    lines = cli("plugins", "check").stdout.splitlines()
    assert {"dino", "eigen", "simple", "synthetic"} <= {line.split()[2] for line in lines if line.startswith("ok")}
