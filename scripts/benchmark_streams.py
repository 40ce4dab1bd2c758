"""Times `sparse-ad project` against merely decoding, and shows that its memory does not grow with the stream.

    python scripts/benchmark_streams.py FOLDER [CASE ...]

Inputs are generated in FOLDER and reused. Every figure is of a whole process, start-up included.
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path

from films import write_images, write_video

from sparse_ad.datasets import two_cameras

# Each yardstick turns every frame into an RGB array and drops it, on all cores, as `project` may use them too.
DECODE_VIDEO = """
import sys, av
with av.open(sys.argv[1]) as container:
    container.streams.video[0].thread_type = "AUTO"
    converter = av.video.reformatter.VideoReformatter()
    for frame in container.decode(video=0):
        converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
"""
DECODE_IMAGES = """
import os, sys, numpy
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
with ThreadPoolExecutor(os.cpu_count()) as pool:
    sum(pool.map(lambda entry: numpy.asarray(Image.open(entry.path)).size, os.scandir(sys.argv[1])))
"""
# The kernel's own record of the peak starts afresh with the program, which getrusage's does not.
PEAK_MEMORY = """
import sys
from sparse_ad.cli import main
main(sys.argv[1:])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
# Left alone, glibc hands each dropped frame back to the kernel, which can double the yardstick's time.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
SPEED_CASES = {
    "video-hd": ("hd.mp4", (1920, 1080), 2000),
    "video-vga": ("vga.mp4", (640, 480), 10_000),
    "jpeg-hd": ("hd", (1920, 1080), 1500),
    "jpeg-vga": ("vga", (640, 480), 10_000),
}


def make_stream(path, size, n_frames):
    """Repeat 100 distinct frames: a folder by linking its files, and a video by encoding them again and again."""
    if not path.exists():
        frames = two_cameras(100, size=96, turns=(1, 2, -1))[0][0]
        if path.suffix:
            write_video(path, islice(cycle(frames), n_frames), size=size, preset="veryfast")
        else:
            write_images(path, frames, size=size)
            for number in range(len(frames), n_frames):
                os.link(path / f"{number % len(frames) + 1}.jpg", path / f"{number + 1}.jpg")
    return path


def python(*arguments, env=None):
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    output = subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, output


def main():
    cases = [*SPEED_CASES, "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=cases, metavar="CASE", help=", ".join(cases))
    parser.add_argument("--repeats", type=int, default=3, help="the fastest is reported; 0 only makes the inputs")
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(exist_ok=True)
    for case in arguments.cases:
        if case == "memory":
            for suffix, n_frames in (".mp4", 10_000), (".mp4", 100_000), ("", 10_000), ("", 100_000):
                stream = make_stream(folder / f"small{n_frames}{suffix}", (96, 48), n_frames)
                if arguments.repeats:
                    peak = int(python("-c", PEAK_MEMORY, "project", stream, "-o", folder / "out.npy")[1].split()[-1])
                    print(f"{stream.name}: peak {peak * 1024 / 1e6:.1f} MB, output {n_frames * 256 / 1e6:.1f} MB")
            continue
        name, size, n_frames = SPEED_CASES[case]
        stream = make_stream(folder / name, size, n_frames)
        decode = "-c", DECODE_VIDEO if stream.suffix else DECODE_IMAGES, stream
        project = "-m", "sparse_ad", "project", stream, "-o", folder / "out.npy"
        if runs := [
            (python(*decode, env=os.environ | KEEP_FREED_MEMORY)[0], python(*project)[0])
            for _ in range(arguments.repeats)
        ]:
            decoding, projecting = map(min, zip(*runs, strict=True))
            print(f"{case}: decoding {decoding:.2f} s, project {projecting:.2f} s, ratio {projecting / decoding:.2f}")


if __name__ == "__main__":
    main()
