"""Modelled later scans of a CT's patient, each with a known warp. None is a real second scan."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from agent.dicom.files import files_under, is_dicom, read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume
from pipelines.contract import EarlierCT, Scan, Structure
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import centroid, cropped, on_grid, upright, voxels, widened
from pipelines.imaging.scores import dice
from tests.support import real_data
from tests.support.patients.scans import values

PAROTIDS = ("Parotid_L", "Parotid_R")
# Centres from between the parotids, and radii: a tonsil's tumour, the volume around it, and nodes.
TARGETS = {
    "GTVp": ((18, -22, -24), (12, 14, 19)),
    "CTV_7000": ((18, -22, -24), (20, 22, 27)),
    "CTVn_R": ((-36, 2, -50), (13, 20, 40)),
}


@dataclass(frozen=True)
class Change:
    """What differs at the second visit, besides the set-up and a smooth warp of 1.5 mm."""

    flexion_degrees: float = 0
    thinner_mm: float = 0
    parotids_lose: float = 0.2
    contrast: bool = False
    couch_mm: float = 0
    voxel_mm: tuple = (1.2, 1.2, 2.5)
    width_mm: float = 340
    z_mm: tuple = (-130, 90)


CHANGES = {
    "set up anew": Change(),
    "couch 40 mm lower": Change(couch_mm=40),
    "narrow, short field": Change(width_mm=200, z_mm=(-65, 45), voxel_mm=(0.6, 0.6, 2)),
    "neck bent by 15 degrees": Change(flexion_degrees=15),
    "contrast": Change(contrast=True),
    "10 mm thinner on each side": Change(thinner_mm=10, parotids_lose=0.35),
    "all at once": Change(-12, 8, 0.3, True, 30, (0.9, 0.9, 3), 260, (-100, 60)),
}


def planning_ct():
    paths = (path for path in files_under([real_data("planning-ct")]) if is_dicom(path))
    return load_volume(lay_out(list(map(read_header, paths))).only_stack())


def openkbp(patient):
    folder = real_data("openkbp") / "validation" / patient
    masks = {name: sitk.ReadImage(folder / f"{name}.nii.gz") > 0 for name in PAROTIDS}
    return sitk.ReadImage(folder / "ct.nii.gz", sitk.sitkFloat32), masks


def drawn_on(ct, masks, start=None):
    structures = [Structure(name, cropped(mask), carried=True) for name, mask in masks.items()]
    return EarlierCT(Scan(ct), structures, start=start)


def dice_of(result, truth):
    found = {each.name: widened(each.mask, truth[each.name]) for each in result.structures}
    return {name: dice(voxels(found[name]), voxels(mask)) for name, mask in truth.items()}


def middle_of(masks):
    return np.mean([centroid(masks[name]) for name in PAROTIDS], 0)


def blobs(ct, middle, shapes):
    points = Volume.of(ct).points().sub_(torch.tensor(middle).float())
    reach = {
        name: (points - torch.tensor(at)) / torch.tensor(mm) for name, (at, mm) in shapes.items()
    }
    return {name: on_grid((each.norm(dim=-1) < 1).numpy(), ct) for name, each in reach.items()}


def ramp(distance, start, end):
    share = ((distance - start) / (end - start)).clamp(0, 1)
    return share * share * (3 - 2 * share)


def warped(grid, masks, change, rng):
    """For each voxel of the second visit's grid, the point of the first visit that it shows."""
    middle = middle_of(masks)
    points = grid.points()
    points -= grid.tensor(rng.uniform(-6, 6, 3))
    points = points @ grid.tensor(Rotation.from_rotvec(rng.uniform(-0.06, 0.06, 3)).as_matrix())
    noise = torch.from_numpy(rng.standard_normal((1, 3, 5, 6, 6), "f4"))
    smooth = torch.nn.functional.interpolate(noise, (20, 24, 24), mode="trilinear")[0]
    smooth = Volume(smooth, np.eye(4)).blurred(1.5).values
    smooth = torch.nn.functional.interpolate(smooth[None], points.shape[:3], mode="trilinear")[0]
    x, y, z = points.movedim(-1, 0) + 1.5 * smooth / smooth.std()
    angle = np.radians(change.flexion_degrees) * ramp(-z, 5, 85)
    y, z = y - 20, z + 45  # about the third vertebra
    y, z = y * angle.cos() - z * angle.sin() + 20, y * angle.sin() + z * angle.cos() - 45
    x = x + change.thinner_mm * x.sign() * ramp(x.abs(), 25, 80) * ramp(-z, -35, 0)
    points = torch.stack([x, y, z], -1) + grid.tensor(middle)
    for name in PAROTIDS:
        away = points - grid.tensor(centroid(masks[name]))
        near = 1 - ramp((away / torch.tensor([16, 22, 32])).norm(dim=-1), 0.9, 2)
        lost = change.parotids_lose - 0.02 * change.thinner_mm  # the rest goes with the weight
        points = points + ((1 - lost) ** (-1 / 3) - 1) * near[..., None] * away
    return points


def enhanced(ct, masks):
    """Iodine in four great vessels, the glands, the tumour and, faintly, all soft tissue."""
    hu, (x, y, z) = values(ct), (Volume.of(ct).points().numpy() - middle_of(masks).astype("f4")).T
    vessels = (np.hypot(abs(x) - 27, y - 2) < 4) | (np.hypot(abs(x) - 38, y - 8) < 7)
    gain = 15 + 200 * (vessels & (z < 15)).T
    for name in {*PAROTIDS, "GTVp"} & masks.keys():
        gain[voxels(masks[name])] += 45
    return on_grid(hu + (gain * (abs(hu) < 100)).astype("f4"), ct)


def body_in(hu):
    """Roughly: the largest thick part, which leaves out what the patient lies on."""
    thick = ndimage.minimum_filter(hu > -400, (1, 9, 9))
    parts, _ = ndimage.label(thick)
    return ndimage.maximum_filter(parts == np.bincount(parts[thick]).argmax(), (1, 15, 15))


def later_visit(scan, masks, change, seed=0, noise=10, background=-1000):
    """The scan and its masks at a second visit, and the points of the first that it shows."""
    rng, (low, high) = np.random.default_rng(seed), change.z_mm
    size = np.divide([change.width_mm, change.width_mm, high - low], change.voxel_mm).astype(int)
    corner = (-change.width_mm / 2, -change.width_mm / 2, low)
    image = upright(np.zeros(size[::-1], bool), change.voxel_mm, corner)
    points = warped(Volume.of(image), masks, change, rng)
    source = Volume.of(enhanced(scan, masks) if change.contrast else scan)
    source.values.clamp_(min=background).sub_(background)
    if change.couch_mm:
        body = torch.from_numpy(body_in(values(scan)))
        lower = round(change.couch_mm / source.spacing[1])
        source.values[0] = torch.where(body, source.values, (source.values * ~body).roll(lower, 2))
    seen = source.at(points)[0].numpy() + background
    image.SetOrigin((corner + rng.uniform(-200, 200, 3)).tolist())
    truth = {}
    for name, mask in masks.items():
        truth[name] = on_grid((Volume.of(mask).at(points)[0] > 0.5).numpy(), image)
    return on_grid(seen + noise * rng.standard_normal(seen.shape, "f4"), image), truth, points


T2_BY_HU = {-700: 0, -300: 450, -100: 820, -40: 700, 5: 480, 45: 270, 110: 230, 260: 330, 600: 40}
SUPPRESSED_BY_HU = {-700: 0, -300: 90, -100: 110, -40: 260, 10: 620, 50: 330, 250: 200, 600: 40}
HU_BY_T2 = {0: 900, 70: 500, 130: 70, 300: 45, 480: 10, 650: -70, 900: -110}
T2_VISIT = Change(6, 0, 0, voxel_mm=(0.9, 0.9, 3), width_mm=230, z_mm=(-75, 75))


def mottle(shape, voxels_across, rng):
    noise = torch.from_numpy(rng.standard_normal([n // voxels_across + 2 for n in shape], "f4"))
    return torch.nn.functional.interpolate(noise[None, None], shape, mode="trilinear")[0, 0].numpy()


def t2_from(ct, masks, table=T2_BY_HU, change=T2_VISIT, seed=0):
    """A T2 with shading, and texture that the CT lacks. It shows neither couch nor mask."""
    rng, hu = np.random.default_rng(seed), values(ct)
    signal = np.interp(hu, list(table), list(table.values())).astype("f4") * body_in(hu)
    image, truth, _ = later_visit(on_grid(signal, ct), masks, change, seed, 0, 0)
    signal, shape = values(image), image.GetSize()[::-1]
    signal *= np.exp(0.2 * mottle(shape, 90, rng) + 0.25 * mottle(shape, 3, rng))
    noise = 25 * rng.standard_normal((2, *shape), "f4")
    return on_grid(np.hypot(signal + noise[0], noise[1]), image), truth


def ct_from(t2, masks, seed=0):
    """What is dark within the skin becomes bone, and so the airway does too."""
    signal = ndimage.gaussian_filter(values(t2), (0, 1.5, 1.5))
    body = np.stack([ndimage.binary_fill_holes(plane) for plane in signal > 90])
    hu = np.where(body, np.interp(signal, list(HU_BY_T2), list(HU_BY_T2.values())), -1000)
    change = Change(-6, 0, 0, voxel_mm=(1, 1, 2.5), width_mm=260, z_mm=(-80, 60))
    return later_visit(on_grid(hu.astype("f4"), t2), masks, change, seed)[:2]
