from pathlib import Path

from rbmkit import demo


def test_a_shortened_demo_beats_its_baselines_and_writes_its_files(run, monkeypatch):
    sizes = {"DIGIT_EPOCHS": 20, "PATCH_EPOCHS": 12, "N_PATCHES": 8000, "ANNEALING_STEPS": 200}
    for name, size in sizes.items():
        monkeypatch.setattr(demo, name, size)
    lines = [line.split() for line in run("demo -o shown").out.splitlines() if "nats" in line]
    assert [float(words[2]) > float(words[-1]) for words in lines] == [True, True]
    endings = (".rbm", "-filters.png", "-samples.png")
    wanted = {f"{data}{ending}" for data in ("digits", "patches") for ending in endings}
    assert {path.name for path in Path("shown").iterdir()} == {*wanted, "report.html"}
