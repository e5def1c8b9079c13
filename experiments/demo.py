"""`jaxgm study` on Dodson's simulation, then on photographs. One process compiles for both."""

from importlib.resources import files

from jaxgm._cli import run

# scikit-image ships these under CC0.
PHOTOGRAPHS = "chelsea", "coffee", "camera", "brick", "grass", "gravel"

if __name__ == "__main__":
    paths = [str(files("skimage") / "data" / f"{name}.png") for name in PHOTOGRAPHS]
    status = run(["study", "--out", "study/simulation"])
    print(flush=True)
    raise SystemExit(status or run(["study", *paths, "--out", "study/photographs"]))
