import pyhmmer
import pytest

from biolanes.protein.formats.hmm.reading import read_models
from biolanes.protein.pipeline.calibration import CalibrationOptions, calibrate, calibrated
from tests.cli.commands import MODELS
from tests.protein.formats.test_models import RRM, built, converted


@pytest.mark.parametrize("alphabet", ["amino", "dna"])
def test_a_hmmer2_model_gets_the_calibration_that_hmmer_gives_it(tmp_path, alphabet):
    path = tmp_path / "old.hmm"
    path.write_bytes(RRM if alphabet == "amino" else built(tmp_path, "dna", "ACGT").read_bytes())
    path.write_bytes(converted(path, "2"))
    (model,) = read_models(path)
    with pyhmmer.plan7.HMMFile(path) as file:
        expected = list(file.read().evalue_parameters.as_vector())
    assert list(calibrated(model).calibration) == pytest.approx(expected, abs=1e-5)


def test_models_calibrated_together_get_what_each_gets_alone():
    models = read_models(MODELS)[:4]
    assert [model.calibration for model in calibrate(models, CalibrationOptions())] == [
        calibrated(m).calibration for m in models
    ]
