"""What each score is called, and means."""

from typing import NamedTuple


class Term(NamedTuple):
    label: str
    unit: str
    higher_is_better: bool | None
    meaning: str

    @property
    def heading(self) -> str:
        arrow = {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]
        return self.label + (f" ({self.unit})" if self.unit else "") + arrow

    def format(self, value: float, more_digits: int = 0) -> str:
        return f"{value:.{(1 if self.unit in ('%', '°') else 3) + more_digits}f}"


TERMS = {
    "abs_rel": Term("AbsRel", "", False, "The mean error, as a share of the true depth."),
    "sq_rel": Term("SqRel", "m", False, "The mean squared error over the true depth."),
    "mae": Term("MAE", "m", False, "The mean error."),
    "rmse": Term("RMSE", "m", False, "The root of the mean squared error, in which large errors count most."),
    "rmse_log": Term("RMSE log", "", False, "The same, of log depth."),
    "silog": Term("SILog", "%", False, "The spread of the log error, whatever the overall scale."),
    "log10": Term("log10", "", False, "The mean error of log₁₀ depth."),
    **{
        f"delta{power}": Term(f"δ{power}", "", True, f"The share of pixels within a factor of {1.25**power:.2f}.")
        for power in (1, 2, 3)
    },
    "normal_mean": Term("Normal error", "°", False, "The mean angle between predicted and true surfaces."),
    "normal_median": Term("Median normal error", "°", False, "The median of that angle."),
    **{
        f"normal_{name}": Term(f"Normals within {name.replace('_', '.')}°", "%", True, "The share of pixels.")
        for name in ("11_25", "22_5", "30")
    },
    "pixel_normal_mean": Term(
        "Pixel normal error", "°", False, "With normals from single pixels, so that ripples count."
    ),
    "ripple": Term("Ripple", "°", False, "How far single pixels' normals stray from those around them."),
    "misordered": Term("Misordered", "%", False, "Pairs of pixels of which the nearer is put farther."),
    "epe": Term("EPE", "px", False, "The mean error of disparity."),
    **{
        f"bad{name}": Term(f"Bad-{name.replace('_', '.')}", "%", False, f"Pixels over {name.replace('_', '.')} px off.")
        for name in ("0_5", "1", "2", "3")
    },
    "d1": Term("D1", "%", False, "Pixels over 3 px and 5% off."),
    "sky_iou": Term("Sky IoU", "", True, "The overlap of predicted and true sky, over their union."),
    "scale_jump": Term("Scale jump", "%", False, "The change of scale from one frame to the next."),
    "disagreement": Term(
        "Disagreement", "%", False, "The median difference of neighbouring frames, moved by their poses."
    ),
    "placed": Term("Placed", "%", True, "Frames that are in the model."),
    "path_error": Term("ATE", "m", False, "The RMS error of the camera's path, after a similarity."),
    "f_score": Term("F-score at 5 cm", "", True, "The harmonic mean of the surface's precision and recall."),
    "scale": Term("Scale", "", None, "Reconstructed over true size; 1 is right."),
    "loss": Term("Loss", "", False, "What training minimises: the weighted sum of its terms."),
}
QUOTED = (
    "abs_rel", "delta1", "rmse", "misordered", "sky_iou", "scale_jump", "disagreement", "placed", "path_error",
    "f_score", "epe_noc", "bad2_noc", "epe", "bad2",
)  # fmt: skip


def term(name: str) -> Term:
    """A name may have its dataset and a slash before it. Those of plugins stand for themselves."""
    data, _, own = name.rpartition("/")
    found = TERMS.get(own.removesuffix("_noc"), Term(own, "", None, ""))
    if own.startswith("loss_"):
        found = Term(f"Loss: {own[5:].replace('_', ' ')}", "", False, "One term of the loss, before its weight.")
    elif own.endswith("_noc") and found.meaning:
        found = found._replace(label=f"{found.label} noc", meaning=f"{found.meaning} Only those that both views see.")
    return found._replace(label=f"{found.label}, {data}") if data else found


def quoted(names: list[str], headline: str | None = None) -> list[str]:
    """The handful that papers give, with a leaderboard's own first."""
    kept = [name for name in dict.fromkeys((headline, *QUOTED)) if name and name in names]
    return [name for name in kept if name == headline or f"{name}_noc" not in kept] or names[:3]
