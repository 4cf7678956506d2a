"""Colours that stay put, figures that show once, and users' text that stays text."""

import io

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from PIL import Image

from penet_pct.data.synthetic import airborne, rooms, streets
from penet_pct.plots.charts import confusion_chart, curves, iou_bars
from penet_pct.plots.palette import GREY, class_colours
from penet_pct.plots.pictures import picture
from penet_pct.plots.scenes import animation, side_by_side

SCANNET = (
    "wall,floor,cabinet,bed,chair,sofa,table,door,window,bookshelf,picture,counter,desk,curtain,refrigerator,"
    "shower curtain,toilet,sink,bathtub,otherfurniture"
)
POSS = "person,rider,car,trunk,plants,traffic sign,pole,trashcan,building,cone/stone,fence,bike,ground"
DALES = "ground,vegetation,cars,trucks,power lines,fences,poles,buildings"
XYZ = np.random.default_rng(0).normal(size=(200, 3))
AWKWARD = ['<a href="x">roof</a>', r"$\nonsense{$", "_hidden"]


@pytest.mark.parametrize(
    "names",
    [*(list(kind.CLASSES) for kind in (rooms, streets, airborne)), *(n.split(",") for n in (SCANNET, POSS, DALES))],
)
def test_a_class_has_one_colour_whatever_it_is_drawn_with(names):
    colours = class_colours(names)
    assert len(set(colours.values()) - {GREY}) == len(names)
    assert all(class_colours([name])[name] == colours[name] for name in names)


def test_unknown_names_get_distinct_colours_in_any_order():
    names = ["car", "window", *(f"kind {number}" for number in range(18))]
    assert len(set(class_colours(names).values())) == 20
    assert class_colours(names) == class_colours(names[::-1])


def test_a_figure_shows_once_as_a_cell_s_last_expression():
    shell = InteractiveShell.instance()
    try:
        with capture_output() as captured:
            shell.run_cell("from penet_pct.plots.pictures import picture\npicture({'a': ([[0, 0, 0]], None)})")
    finally:
        InteractiveShell.clear_instance()
    assert [list(output.data) for output in captured.outputs] == [["image/png"]]


def test_a_picture_paints_the_near_point_over_the_far_one():
    stacked = np.array([[0, 0, 1], [0, 0, 0], [1, 1, 0]])
    figure = picture({"": (stacked, np.array([0, 1, -1]))}, ["car", "building"], elevation=90, size=30)
    figure.legends.clear()
    pixels = np.asarray(Image.open(io.BytesIO(figure.png())).convert("RGB"), dtype=int)
    blue, vermilion = ((np.abs(pixels - rgb).max(axis=-1) < 20).sum() for rgb in [(0, 114, 178), (213, 94, 0)])
    assert blue > 200 and vermilion == 0


def test_a_stored_picture_has_the_classes_exact_colours():
    names = list(streets.CLASSES)
    figure = picture({"classes": (XYZ, np.arange(200) % len(names)), "height": (XYZ, None)}, names)
    stored = Image.open(io.BytesIO(figure.png())).convert("RGB").getcolors()
    assert {*class_colours(names).values(), "#FFFFFF"} <= {f"#{bytes(rgb).hex().upper()}" for _, rgb in stored}


@pytest.mark.parametrize("xyz", [XYZ[:0], XYZ[:1], XYZ[:, :2], np.zeros((9000, 3)), np.r_[XYZ, [[np.nan] * 3]]])
def test_odd_clouds_can_be_drawn(xyz):
    panels = {"height": (xyz, None), "selection": (xyz, np.arange(len(xyz)) % 2 == 0)}
    assert picture(panels).png().startswith(b"\x89PNG")
    finite = np.isfinite(xyz).all(axis=1).sum()
    assert [len(trace.x) for trace in side_by_side(panels).data] == [finite, finite]


def test_awkward_names_stay_text():
    panels = {AWKWARD[0]: (XYZ, np.arange(200) % 3), AWKWARD[1]: (XYZ, None)}
    for figure in (side_by_side(panels, AWKWARD), animation(panels, AWKWARD, backdrop=panels[AWKWARD[0]])):
        text = str(figure.to_dict())
        assert "&lt;a href" in text and "<a href" not in text and "$" not in text
    history, iou = {"loss": [[0, 1.0], [1, 0.5]], "validation": []}, dict.fromkeys(AWKWARD, 50.0)
    charts = [curves({AWKWARD[1]: history}), confusion_chart(np.eye(3), AWKWARD)]
    charts += [picture(panels, AWKWARD), iou_bars(dict.fromkeys(AWKWARD, iou))]
    assert all(chart.png() for chart in charts)  # a formula that does not parse would raise
    assert [len(chart.legends[0].get_texts()) for chart in charts[2:]] == [3, 3]


def test_map_coordinates_keep_their_centimetres():
    drawn = side_by_side({"tile": (XYZ + (650_000, 5_443_500, 0), None)}).data[0]
    np.testing.assert_allclose(np.diff(drawn.y), np.diff(XYZ[:, 1]), atol=1e-5)


def test_a_class_without_a_score_shows_no_number():
    axes = iou_bars({"method": {"car": 61.0, "pole": None, "wire": float("nan")}}).axes[0]
    assert [text.get_text() for text in axes.texts] == ["61", "", ""]


@pytest.mark.parametrize("count", [1, 2, 6])
def test_the_legend_of_the_bars_is_whole(count):
    figure = iou_bars(
        {f"method {n}, with a name that is much wider than its bars: mIoU 61.0": {"car": 61} for n in range(count)}
    )
    figure.png()
    legend = figure.legends[0].get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert not legend.overlaps(figure.axes[0].get_window_extent())
