"""Predictions from a model."""

from collections.abc import Callable, Iterable, Iterator

from depthcli.data.frames import Frame
from depthcli.evaluation.predictions import Predicted, Predictions, R, T
from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import size_of
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import Predictor
from depthcli.inference.request import Request
from depthcli.inference.view_geometry import check_labelled_pair
from depthcli.io.calibration_files import as_calibration


class ModelPredictions(Predictions):
    def __init__(self, predictor: Predictor, same_view: bool = False) -> None:
        self.predictor, self.same_view, self.model, self.kind = predictor, same_view, predictor.stored, predictor.kind
        self.name = f"{predictor.name} (same view)" if same_view else predictor.name

    def covers(self, frame: Frame) -> bool:
        return frame.sources.keys() >= set(self.predictor.card.reads)

    def read(self, frame: Frame) -> Predicted:
        prediction = self.predict(frame)
        return Predicted(prediction.values, prediction.fields, prediction.out_of_distribution)

    def predict(self, frame: Frame) -> Prediction:
        photo, reads = frame.read_photo(), self.predictor.card.reads
        inputs = {key: photo.pixels if key == "image" else frame.read(key) for key in reads}
        own = frame.read_camera(size_of(photo.pixels))
        geometry = self.predictor.choose_camera(photo, Request(as_calibration(own) if own else None))
        if RIGHT in inputs:
            fit = check_labelled_pair(inputs)
            geometry = geometry.with_matches(None if self.same_view else fit)
        return self.predictor.run(inputs | {RIGHT: photo.pixels} if self.same_view else inputs, geometry)

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        return self.predictor.map(job, items, count)
