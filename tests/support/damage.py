"""Stored things to damage, and ways to do it."""

from pipelines.models import WEIGHTS, ModelDestination, write_card


def flip_a_bit(path, near=None):
    """In the middle of the file, or in the first byte of `near`."""
    content = bytearray(path.read_bytes())
    content[content.index(near) if near else len(content) // 2] ^= 1
    path.write_bytes(content)


def shelve(data_dir, name="own"):
    """An active model, of a kind that no pipeline loads."""
    (folder := data_dir / "models" / name).mkdir(parents=True)
    (folder / WEIGHTS).write_bytes(name.encode() * 100)
    facts = {"structures": ["A"], "preprocessing": {}, "training": {}, "scores": {}, "limits": []}
    write_card(ModelDestination(folder, name, "phantoms", "nobody"), kind="spare", **facts)
    (data_dir / "models" / "spare.active").write_text(f"{name}\n")
    return folder
