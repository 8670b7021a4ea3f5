import torch

import depthcli


def test_a_dataset_is_a_sequence_of_frames():
    dataset = depthcli.open_dataset("synthetic", rooms=8, resolution="32x24")
    assert len(dataset) == 10 and dataset[-1].name == "test/room_00000"
    assert [frame.name for frame in dataset[1:3]] == ["train/room_00001", "train/room_00002"]


def test_its_tensors_go_straight_into_the_fused_loss():
    dataset = depthcli.open_dataset("synthetic", rooms=4, resolution="160x120")
    items = depthcli.TorchDataset(dataset, size=(160, 120))
    (batch,) = torch.utils.data.DataLoader(items, batch_size=4)
    assert batch["image"].shape == (4, 3, 120, 160) and len(list(items)) == 4
    assert torch.equal(batch["depth"][1], torch.from_numpy(dataset[1].read_target()))
    loss = depthcli.depth_normal_loss(batch["depth"], batch["depth"], batch["normals"], batch["intrinsics"])
    assert loss.depth == 0 and 0 < loss.normal < 0.1


def test_augmentation_follows_torchs_seed_and_pairs_come_whole():
    dataset = depthcli.open_dataset("synthetic", rooms=1, resolution="96x64", task="stereo")
    items, drawn = depthcli.TorchDataset(dataset, size=(48, 32), augment=depthcli.Recipe(zoom=1.2)), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        drawn.append(items[0])
    assert drawn[0].keys() == {"image", "right", "disparity", "intrinsics"}
    assert torch.equal(drawn[0]["right"], drawn[1]["right"]) and not torch.equal(drawn[0]["right"], drawn[2]["right"])
