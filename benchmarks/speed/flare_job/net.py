from torch import nn


class LeNet(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        for channels in ((1, 6), (6, 16)):
            self.extend([nn.Conv2d(*channels, 5), nn.MaxPool2d(2), nn.ReLU()])
        self.extend([nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84)])
        self.extend([nn.ReLU(), nn.Linear(84, 10)])
