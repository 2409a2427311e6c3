"""200 accounts trail one symbol for ten minutes of virtual time, under USD-M's real limits."""

from argparse import ArgumentParser

from tests.simulation.incidents.scene import Scene
from tests.simulation.incidents.test_trailing import trail_together

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--percent-a-minute", type=float, default=1.0, help="how fast the price gains")
    speed = parser.parse_args().percent_a_minute
    scene = Scene(accounts=[f"c{number}" for number in range(200)])
    worst, refused = trail_together(scene, seconds=600, percent_a_minute=speed)
    moves = len(scene.ledger("c0").conditionals) - 1
    print(f"worst lag 5 s on: {worst:.3f} of the distance; moves of one stop: {moves}; replies of 429: {refused}")
    scene.end()
