import pytest

from depthcli import DepthcliError, as_calibration
from depthcli.errors import UsageError
from depthcli.io.calibration import check_baseline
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


DOUBLE = "fx: 1041\nfy: 1042\ncx: 637\ncy: 480.5\n"
MATRIX = "1041, 0, 637, 0, 1042, 480.5, 0, 0, 1"
OPENCV_MATRIX = f"!!opencv-matrix\n  rows: 3\n  cols: 3\n  dt: d\n  data: [ {MATRIX} ]\n"
ROS = f"""image_width: 1280
image_height: 960
camera_matrix: {{rows: 3, cols: 3, data: [{MATRIX}]}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: [-0.4, 0.1, 0, 0, 0]}}
projection_matrix: {{rows: 3, cols: 4, data: [1200, 0, 600, 0, 0, 1200, 500, 0, 0, 0, 1, 0]}}
"""


@pytest.mark.parametrize("name", ["k.txt", "k.yaml"])
@pytest.mark.parametrize(
    "size",
    [
        "image_width: 1280\nimage_height: 960",
        "Image width: 1280\nImage height: 960",
        "w: 1280\nh: 960",
        "resolution: [1280, 960]",
        "resolution: 1280x960",
        "imageSize: 1280 × 960",
        "image_size: [960, 1280]",
        "width: 1280",
        "height: 960",
        "width: 1280\nsensor width: 36",
    ],
)
def test_a_stated_size_is_scaled_to_the_image(name, size):
    assert as_calibration(save(name, DOUBLE + size)).camera((640, 480)).values == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ros.yaml", ROS),
        ("opencv.yml", f"%YAML:1.0\n---\nimage_width: 1280\ncamera_matrix: {OPENCV_MATRIX}"),
        ("opencv.xml", f"<s><image_width>1280</image_width><K><rows>3</rows><data>{MATRIX}</data></K></s>"),
        ("kalibr.yaml", "cam0:\n  intrinsics: [1041, 1042, 637, 480.5]\n  resolution: [1280, 960]"),
        ("orb.yaml", (DOUBLE + "width: 1280").replace("\n", "\nCamera.")),
        ("ost.txt", f"[image]\nwidth\n1280\nheight\n960\n[left]\ncamera matrix\n{MATRIX}\ndistortion\n0 0 0 0 0"),
        ("bare.txt", f"{MATRIX}\nwidth 1280"),
        ("k.csv", "w,h,fx,fy,cx,cy\n1280,960,1041,1042,637,480.5"),
        ("k.csv", "name,w,h,fx (px),fy (px),cx,cy,,note\n,px,px,px,px,px,px,,\nleft,1280,960,1041,1042,637,480.5,,new"),
        ("k.txt", "w h fx fy cx cy\n1280 960 1041 1042 637 480.5"),
        ("k.toml", "[camera]\n" + DOUBLE.replace(":", "=") + "[image]\nsize = [1280, 960]"),
        ("nerf.json", '{"fl_x": 1041, "fl_y": 1042, "cx": 637, "cy": 480.5, "w": 1280, "k1": 0, "p1": 0, "p2": 0}'),
        ("realsense.json", '{"fx": 1041, "fy": 1042, "ppx": 637, "ppy": 480.5, "width": 1280, "height": 960}'),
        ("open3d.json", '{"width": 1280, "intrinsic_matrix": [1041, 0, 0, 0, 1042, 0, 637, 480.5, 1]}'),
        ("kitti.txt", "S_rect_02: 1.28e+03 9.6e+02\nP_rect_02: 1041 0 637 0 0 1042 480.5 0 0 0 1 0"),
    ],
)
def test_other_tools_files_are_scaled_to_the_image(name, text):
    assert as_calibration(save(name, text)).camera((640, 480)).values == pytest.approx(EXPECTED)


@pytest.mark.parametrize(("size", "image"), [("", (2560, 1920)), ("", (800, 600)), ("width: 1280", (480, 640))])
def test_a_file_for_another_size_that_it_does_not_state_is_refused(size, image):
    with pytest.raises(DepthcliError, match=r"k\.txt.*near 1274×961.*Add the `width` and `height`"):
        as_calibration(save("k.txt", DOUBLE + size)).camera(image)


@pytest.mark.parametrize(
    ("lines", "distortion", "fisheye"),
    [
        ("distortion: [-0.3, 0.1, 0.002, 0.001, 0.05]", (-0.3, 0.1, 0.002, 0.001, 0.05), False),
        ("k1: -0.3\nk2: 0.1\nk3: 0.05\np1: 0.002\nk5: 2", (-0.3, 0.1, 0.002, 0, 0.05, 0, 2, 0), False),
        ("RadialDistortion: [-0.3, 0.1]\nTangentialDistortion: [0.002, 0]", (-0.3, 0.1, 0.002, 0, 0), False),
        ("distortion_model: radtan\ndistortion_coeffs: [-0.3, 0.1, 0, 0]", (-0.3, 0.1, 0, 0), False),
        ("distortion_model: equidistant\ndistortion_coeffs: [0, 0, 0, 0]", (0, 0, 0, 0), True),
        ("camera_model: OPENCV_FISHEYE\nk1: 0.1\nk4: 0.01\np1: 0", (0.1, 0, 0, 0.01), True),
        ("D: [0.1, 0, -0.08, 0.03]", (0.1, 0, -0.08, 0.03), True),
        ("D: [0, 0, 0, 0]", (), False),
    ],
)
def test_a_lens_however_it_is_written(lines, distortion, fisheye):
    found = as_calibration(save("k.yaml", DOUBLE + lines))
    assert (found.distortion, found.fisheye) == (distortion, fisheye)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("ost.txt", f"camera matrix\n{MATRIX}\ncamera matrix\n2{MATRIX}", "several cameras"),
        ("k.yaml", ROS.replace("plumb_bob", "omni"), "omni, not radial-tangential"),
        ("k.yaml", DOUBLE + "D: [0.1, 0.01, 0.001, 0]", "could be a fisheye's"),
        ("k.yaml", DOUBLE + "D: [0.1, 0.01, 0.001]", "3 distortion coefficients"),
        ("k.yaml", f"K1: [{MATRIX}]\nK2: [{MATRIX}]\nR: [{MATRIX}]\nT: [-1, 0, 0]", "not a rotation"),
        ("k.yaml", "fx: 500\nfy: [", "not valid YAML in line 2"),
        ("k.yaml", DOUBLE + "resolution: HD720", "HD720"),
        ("k.csv", "fx;fy\n520,5;521", "fx must be one number, with a point"),
        ("k.csv", "fx,fy\n520,5,521", "3 cells under 2 headings"),
        ("k.json", '{"fx": null}', "fx must be one number"),
        ("k.txt", DOUBLE + "width: 0", "positive whole"),
        ("k.txt", DOUBLE + "baseline: 119", "millimetres: give 0.119"),
        ("k.txt", "520 0 0 0 521 0 318 240 1", "transposed"),
    ],
)
def test_a_refused_file_gets_its_cause(name, text, cause):
    with pytest.raises(DepthcliError, match=f"{name}: .*{cause}"):
        as_calibration(str(save(name, text)))


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("absent.yaml", "No such file"), ("rig/absent", "No such file"), (".", "a folder"), ("1,2,3", "found 3 numbers")],
)
def test_refused_text_gets_its_cause(typed, cause):
    with pytest.raises(DepthcliError, match=cause):
        as_calibration(typed)


@pytest.mark.parametrize("name", ["k.txt", "k.yaml"])
@pytest.mark.parametrize("line", ["baseline: 0.04", "baseline: 4 cm", "baseline_mm: 40", "Baseline (cm): 4"])
def test_a_baselines_unit_is_read(name, line):
    assert as_calibration(save(name, DOUBLE + line)).baseline == pytest.approx(0.04)


@pytest.mark.parametrize("metres", [0.004, 0.54, 4])
def test_real_baselines_pass(metres):
    assert check_baseline(metres) == metres


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (119, "probably in millimetres: give 0.119"),
        (12, "probably in centimetres: give 0.12"),
        (0.0001, "under a millimetre"),
        *[(value, "positive") for value in (0, -0.1, float("nan"), float("inf"))],
    ],
)
def test_a_baseline_that_cannot_be_metres_is_refused(value, message):
    with pytest.raises(UsageError, match=message):
        check_baseline(value)
