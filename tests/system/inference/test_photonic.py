"""The photonic engine against the formulas of docs/photonic.md."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from harness import netfold, succeed
from models import attempt, build, infer, mlp, node, normal, reference, save

pytestmark = pytest.mark.single_threaded

AMPLE = "photons=1e15,capacitance_ff=0"
WEIGHTS, ROW = normal(50, 8), normal(1, 50, seed=1)


def product(weights):
    return build([node("MatMul", "xw", "y")], ("n", len(weights)), {"w": weights})


def photonic(folder, model, x, settings, *flags):
    return infer(folder, model, x, "--engine", f"photonic:{settings}", *flags)


@pytest.mark.parametrize(
    ("photons", "capacitance"), [(0.05, 0), (1, 0), (6, 0), (1000, 0), (1000, 100), (1e6, 1e6)]
)
def test_the_noise_follows_its_formulas(tmp_path, photons, capacitance):
    settings = f"bits=24,photons={photons},capacitance_ff={capacitance}"
    y = photonic(tmp_path, product(WEIGHTS), ROW.repeat(20000, 0), settings)
    w, x = WEIGHTS / abs(WEIGHTS).max(), ROW / abs(ROW).max()
    full = photons / abs(w).mean()
    thermal = np.sqrt(1.380649e-23 * 300 * capacitance * 1e-15) / 1.602176634e-19
    sigma = (
        np.sqrt(full * abs(x) @ abs(w) + thermal**2) / full * abs(WEIGHTS).max() * abs(ROW).max()
    )
    print("measured over formula:", (y.std(0) / sigma).min(), (y.std(0) / sigma).max())
    np.testing.assert_allclose(y.std(0), sigma[0], rtol=0.03)
    assert (abs(y.mean(0, np.float64) - ROW @ WEIGHTS) < 5 * sigma / len(y) ** 0.5).all()


def test_modulators_are_bent_unless_they_are_calibrated(tmp_path):
    x = np.linspace(-1, 1, 201, dtype=np.float32)[None]
    model = product(np.eye(201, dtype=np.float32))

    def shown(settings):
        return photonic(tmp_path, model, x, f"{AMPLE},adc_bits=24,{settings}")

    bent = np.sign(x) * np.sin(np.pi / 2 * x) ** 2
    np.testing.assert_allclose(shown("dac_bits=24,calibrated=off"), bent, 0, 1e-5)
    np.testing.assert_allclose(shown("dac_bits=24"), x, 0, 1e-5)
    levels = np.sin(np.pi / 2 * np.arange(8) / 7) ** 2
    np.testing.assert_allclose(np.unique(abs(shown("dac_bits=3")).round(5)), levels, 0, 1e-5)


def test_the_adc_and_the_tables_round_to_their_steps(tmp_path):
    x = np.linspace(-3, 3, 601, dtype=np.float32)[None]
    model = product(np.eye(601, dtype=np.float32) * 0.7)
    y = photonic(tmp_path, model, x, f"{AMPLE},dac_bits=24,adc_bits=6")
    assert np.std(y - 0.7 * x) == pytest.approx(np.diff(np.unique(y)).min() / 12**0.5, rel=0.05)
    y = photonic(tmp_path, build([node("Tanh", "x", "y")], x.shape), x, "table_bits=4")
    np.testing.assert_allclose(y, np.tanh(np.rint(x * 7 / 4) * 4 / 7), 0, 1e-6)


def test_a_seed_gives_the_same_noise_in_any_batch(tmp_path):
    model, x = mlp(30, 20, 5), normal(60, 30)
    first = photonic(tmp_path, model, x, "photons=100,seed=7")
    assert (photonic(tmp_path, model, x, "photons=100,seed=7", "--batch", 7) == first).all()
    assert (photonic(tmp_path, model, x, "photons=100,seed=8") != first).mean() > 0.9


def test_a_convolution_goes_through_the_optics_too(tmp_path):
    model = build([node("Conv", "xw", "y", group=2)], ("n", 4, 6, 6), {"w": normal(6, 2, 3, 3)})
    x = normal(2, 4, 6, 6)
    exact = reference(model, x)
    np.testing.assert_allclose(photonic(tmp_path, model, x, f"{AMPLE},bits=24"), exact, 0, 1e-3)
    assert np.std(photonic(tmp_path, model, x, "photons=1,capacitance_ff=0") - exact) > 0.5


def test_time_and_energy_follow_their_formulas_and_say_that_they_are_modelled(tmp_path):
    signs = np.sign(normal(40, 10))
    model = build([node("MatMul", "xw", "s"), node("Relu", "s", "y")], ("n", 40), {"w": signs})
    engine = "photonic:photons=5,wavelengths=4,gbaud=2,delay=1us,dac_pj=3,adc_pj=7,efficiency=0.5"
    flags = ["--model", save(tmp_path / "m.onnx", model), "--engine", engine]
    assert "a numerical model" in attempt(tmp_path, normal(6, 40), *flags)[0].stderr
    report = json.loads(attempt(tmp_path, normal(6, 40), *flags, "--json")[0].stdout)
    symbols, costs = 3 * 40, report["modelled_sample"]
    assert report["modelled"] and costs["macs"] == 400
    np.testing.assert_allclose(
        [costs[key] for key in ("seconds", "light_joules", "conversion_joules", "table_joules")],
        [symbols / 2e9 + 1e-6, 2000 * 1.28e-19 / 0.5, ((symbols + 400) * 3 + 70) * 1e-12, 1e-11],
    )


@pytest.mark.parametrize(
    ("engine", "cause"),
    [
        ("quantum", "is not one of: digital photonic"),
        ("photonic:colour=red", "unknown key 'colour'"),
        ("photonic:bits=1", "from 2 to 24"),
        ("digital:bits=8", "has no settings"),
    ],
)
def test_a_bad_setting_is_named(engine, cause):
    done = netfold("infer", "--model", "m", "--engine", engine, "in", "out")
    assert done.returncode == 2 and cause in done.stderr


def test_a_sweep_rises_with_light_and_bits(tmp_path):
    model, x = mlp(40, 30, 10), 5 * normal(300, 40)
    labels = reference(model, x).argmax(1)
    labels[:30] = (labels[:30] + 1) % 10
    files = [tmp_path / name for name in ("x.npy", "labels.npy")]
    np.save(files[0], x)
    np.save(files[1], labels.astype(np.uint8))
    command = ["infer", "sweep", "--model", save(tmp_path / "m.onnx", model), *files]
    lists = ["--photons", "1e6, 0.1", "--bits", "2,10", "--svg", tmp_path / "s.svg"]
    report = json.loads(succeed(*command, *lists, "--json"))
    shares = {(each["bits"], each["photons"]): each["accuracy"] for each in report["points"]}
    assert report["digital_accuracy"] == 0.9 and shares[10, 1e6] > 0.88
    assert shares[10, 0.1] < 0.3 and shares[2, 1e6] < 0.7
    chart = ET.parse(tmp_path / "s.svg").getroot()
    assert len(chart.findall("{*}circle")) == 4 and "numerical model" in "".join(chart.itertext())
    assert "--bits alone" in netfold(*command, "--engine", "photonic:adc_bits=2").stderr
    np.save(files[1], labels + 5)
    assert "is no class from 0 to 9" in netfold(*command).stderr
