import pytest

from depthcli import DepthcliError, as_calibration
from support import save

EXPECTED = (520.5, 521, 318.25, 240)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.txt", "520.5 521 318.25 240"),
        ("k.txt", "\ufeff# from the lab\r\n520.5 0 318.25\r\n0 521 240\r\n0 0 1\r\n\r\n"),
        ("k.txt", "5.205e+02 0 318.25 0\n0 521 240 0\n0 0 1 0\n0 0 0 1"),
        ("k.txt", "K = [[520.5, 0, 318.25],\n [0, 521, 240],\n [0, 0, 1]]"),
        ("k.txt", "FX: 520.5 px\nFY: 521 px\nCX: 318.25 px\nCY: 240 px"),
        ("k.txt", "cx=318.25, cy=240, fx=520.5, fy=521"),
        ("k.csv", 'My camera;;;\n"cy";"cx";"fy";"fx"\n240;318.25;521;520.5\n'),
        ("k.csv", "name,value\nfx,520.5\nfy,521\ncx,318.25\ncy,240\n"),
        ("k.json", '{"intrinsics": [520.5, 521, 318.25, 240], "kind": "depth"}'),
        ("k.toml", "fx = 1041\nfy = 1042\ncx = 637\ncy = 480.5\nwidth = 1280\nheight = 960"),
    ],
)
def test_one_camera_however_it_is_written(name, text):
    assert as_calibration(str(save(name, text))).camera((640, 480)).values == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    "typed", ["520.5,521,318.25,240", " 520.5, 521, 318.25, 240 ", "[520.5 521 318.25 240]", EXPECTED]
)
def test_typed_intrinsics(typed):
    assert as_calibration(typed).camera((640, 480)).values == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "fx;520,5\nfy;521",
        "520,5;521,0;318,25;240,0",
        "fx=500\nfx=600",
        "fx,fy,cx,cy\n,,,240",
        "fov: 60",
        "fx=500\ncx=300",
        "",
        "520 0 0 0 521 0 318 240 1",
    ],
)
def test_ambiguous_files_are_refused(text):
    with pytest.raises(DepthcliError, match=r"k\.txt: cannot be read as a camera"):
        as_calibration(save("k.txt", text))


def test_middlebury():
    text = "cam0=[1500 0 199; 0 1500 187; 0 0 1]\ncam1=[1500 0 251; 0 1500 187; 0 0 1]\n"
    text += "doffs=52\nbaseline=80\nwidth=450\nheight=375"
    found = as_calibration(save("calib.txt", text))
    assert (found.fx, found.centre, found.size, found.baseline, found.doffs) == (1500, (199, 187), (450, 375), 0.08, 52)
    with pytest.raises(DepthcliError, match="cropped or turned"):
        found.camera((375, 450))


def test_kitti():
    row = "P_rect_0{}: 721.5377 0 609.5593 {} 0 721.5377 172.854 0.2 0 0 1 0.003\n"
    found = as_calibration(
        save("calib.txt", "calib_time: 09-Jan-2012 13:57:47\n" + row.format(2, 44.85728) + row.format(3, -339.5242))
    )
    assert (found.fx, found.baseline) == pytest.approx((721.5377, 0.5327), abs=1e-4)
