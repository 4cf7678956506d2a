"""Small airborne scenes that are hard for a ground filter, each with the true height of every point."""

import numpy as np


def plan(side, density, seed=0):
    rng = np.random.default_rng(seed)
    return rng, *rng.uniform(0, side, (int(density * side**2), 2)).T


def scene(rng, x, y, terrain, height):
    return np.c_[x, y, terrain + height + rng.normal(0, 0.03, len(x))], height + np.zeros(len(x))


def hall(width=300, height=5, corner=(30, 30), turn=0.0, density=1):
    rng, x, y = plan(width + 60, density)
    u, v = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) @ [x - corner[0], y - corner[1]]
    return scene(rng, x, y, 0.005 * x, height * ((u > 0) & (u < width) & (v > 0) & (v < width)))


def forest(degrees=35, share=0.8, ridge=False, density=8):
    """A `share` of the echoes come from crowns and undergrowth."""
    rng, x, y = plan(100, density)
    along = 0.8 * x + 0.6 * y
    terrain = np.tan(np.radians(degrees)) * (-np.hypot(along - 70, 4) if ridge else along) + np.sin(x / 9) * np.cos(
        y / 7
    )
    crowns = (14 + 5 * np.sin(x / 2.2) * np.sin(y / 2.6)) * rng.beta(4, 1.3, len(x))
    plants = np.where(rng.random(len(x)) < 0.1, rng.uniform(0.6, 3, len(x)), crowns)
    return scene(rng, x, y, terrain, plants * (rng.random(len(x)) < share))


def terraces(tread=12, riser=3, turn=0.4, density=6):
    rng, x, y = plan(100, density)
    house = (np.abs(x - 50) < 4) & (np.abs(y - 50) < 4)
    terrain = riser * ((x * np.cos(turn) + y * np.sin(turn)) // tread)
    return scene(rng, x, y, terrain, house * (terrain[house].max() + 4 - terrain))


def bridge(width=12, density=6):
    """A level deck across a valley 8 m deep."""
    rng, x, y = plan(120, density)
    terrain = -8 * np.clip((45 - np.abs(x - 60)) / 14, 0, 1)
    return scene(rng, x, y, terrain, -terrain * (np.abs(y - 60) < width / 2))


def hill(density=4):
    rng, x, y = plan(150, density)
    return scene(rng, x, y, 30 * np.exp(-((x - 75) ** 2 + (y - 75) ** 2) / 35**2), 0)


def quay(density=4):
    """A block of houses inside a canal, whose walls are 3 m high."""
    rng, x, y = plan(200, density)
    inside = np.maximum(np.abs(x - 100), np.abs(y - 100))
    return scene(rng, x, y, -3.0 * (np.abs(inside - 55) < 6), 9 * ((inside < 42) & (x % 28 < 16) & (y % 28 < 16)))


def storeys(count=3, seed=0):
    """Furnished floors of 12 by 8 m, each 2.8 m high under a slab of 0.3 m."""
    rng, points = np.random.default_rng(seed), []
    for _ in range(count):
        parts = [rng.uniform((0, 0, z), (12, 8, z), (25_000, 3)) for z in (0, 2.8)]
        parts += [rng.uniform((x, 0, 0), (x, 8, 2.8), (6000, 3)) for x in (0, 5, 12)]
        parts += [rng.uniform((0, y, 0), (12, y, 2.8), (9000, 3)) for y in (0, 8)]
        parts += [rng.uniform((x, 2, 0.75), (x + 2, 3, 0.75), (600, 3)) for x in (1, 7)]
        points.append(np.concatenate(parts))
    height = np.concatenate(points)[:, 2]
    xyz = np.concatenate([part + [0, 0, 3.1 * number] for number, part in enumerate(points)])
    return xyz + rng.normal(0, 0.004, xyz.shape), height


HARD = {
    "hall": hall,
    "low hall": lambda: hall(70, 3, density=8),
    "hall at the edge": lambda: hall(120, 7, (90, 30), density=3),
    "hall in the corner": lambda: hall(120, 7, (80, 80), density=3),
    "turned hall": lambda: hall(100, 6, (70, 5), 0.5, density=3),
    "steep forest": forest,
    "dense forest": lambda: forest(25, 0.97),
    "wooded ridge": lambda: forest(35, 0.7, ridge=True),
    "sparse forest": lambda: forest(30, 0.7, density=1),
    "terraces": terraces,
    "narrow terraces": lambda: terraces(6, 1.5, 0),
    "cliff": lambda: terraces(70, 15),
    "bridge": bridge,
    "wide bridge": lambda: bridge(30),
    "hill": hill,
    "quay": quay,
}
