import torch

from depthcli import Network, Output, Recipe, Truth, Views


class MeanMap(Network):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.depth = torch.nn.Parameter(torch.full((1, rows, rows * 4 // 3), 2.5))

    def forward(self, views: Views) -> torch.Tensor:
        return self.depth.expand(len(views.image), -1, -1)

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> dict[str, torch.Tensor]:
        valid = truth.values > 0
        return {"squared": ((output.values - truth.values).square() * valid).sum() / valid.sum().clamp(min=1)}
