"""Every import that the README, the manual or the tutorials of a release showed keeps working where it is."""

from importlib import import_module

import pytest

SHOWN_IN_0_2_0 = {
    "": "read_cloud write_cloud label train predict score view PENet PCTPrompt UserError",
    ".core.files": "read_json",
    ".data.catalog": "open_dataset",
    ".data.classes": "class_index",
    ".data.synthetic.airborne": "CLASSES tile",
    ".data.synthetic.rooms": "CLASSES room",
    ".data.synthetic.streets": "CLASSES street",
    ".geometry": "fps knn",
    ".jobs.audit": "gains_chart",
    ".jobs.figures": "figures",
    ".jobs.intervals": "Scored paired_interval",
    ".jobs.probe": "as_model probe",
    ".jobs.report": "results_markdown",
    ".jobs.results": "read_results",
    ".jobs.sweep": "sweep",
    ".jobs.tutorials": "mark",
    ".penet.baselines": "ProtoNet",
    ".penet.model": "PENet",
    ".penet.task": "Head",
    ".plots.charts": "curves iou_bars",
    ".plots.diagrams": "diagram",
    ".plots.palette": "class_colours",
    ".plots.pictures": "Canvas picture",
    ".plots.scenes": "animation show",
    ".reference.forest": "dab",
    ".training.few_shot": "FewShot",
    ".training.meta": "episode_counts head_class",
    ".training.metrics": "Scores confusion",
    ".training.recipes": "build_network network_config",
    ".training.scene_training": "SceneTraining plan_scenes",
    ".training.segmenting": "Segmenter",
    ".training.showcase": "trained_files",
    ".training.worker": "",
}


@pytest.mark.parametrize(("module", "names"), SHOWN_IN_0_2_0.items())
def test_a_released_import_works(module, names):
    found = import_module(f"penet_pct{module}")
    assert [name for name in names.split() if not hasattr(found, name)] == []
