"""Times `sparse-ad project` against merely decoding, and shows that its memory does not grow with the stream.

    python scripts/benchmark_streams.py FOLDER [CASE ...]

Inputs are generated in FOLDER and reused. Every figure is of a whole process, start-up included.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import tifffile
import zarr
from benchmark_jobs import watched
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
DECODE_FILES = """
import os, sys, numpy
from concurrent.futures import ThreadPoolExecutor
{}
paths, n_threads = [entry.path for entry in os.scandir(sys.argv[1])], os.cpu_count()
with ThreadPoolExecutor(n_threads) as pool:
    sum(pool.map(lambda first: sum({}.size for path in paths[first::n_threads]), range(n_threads)))
"""
DECODE_IMAGES = {
    "simplejpeg": DECODE_FILES.format("from simplejpeg import decode_jpeg", "decode_jpeg(open(path, 'rb', 0).read())"),
    "Pillow": DECODE_FILES.format("from PIL import Image", "numpy.asarray(Image.open(path))"),
}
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
    "video-hd": (".mp4", (1920, 1080), 6000),
    "video-vga": (".mp4", (640, 480), 20_000),
    "jpeg-hd": ("", (1920, 1080), 6000),
    "jpeg-vga": ("", (640, 480), 20_000),
}
DISTINCT_FRAMES = 200


def repeat_video(clip, path, times):
    with av.open(str(clip)) as source, av.open(str(path), "w") as target:
        track = target.add_stream_from_template(source.streams.video[0])
        for repeat in range(times):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.size:
                    shift = repeat * source.streams.video[0].duration
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, track
                    target.mux(packet)


def make_stream(folder, suffix, size, n_frames):
    """A short clip played again and again: a folder by linking its files, and a video by copying its packets."""
    clip, path = (folder / f"{size[0]}x{size[1]}-{count}{suffix}" for count in ("clip", n_frames))
    if not clip.exists():
        frames = two_cameras(DISTINCT_FRAMES, size=96, turns=(2, 3, -1))[0][0]
        (write_video if suffix else write_images)(clip, frames, size=size)
    if not path.exists():
        if suffix:
            repeat_video(clip, path, -(-n_frames // DISTINCT_FRAMES))
        else:
            path.mkdir()
            for number in range(n_frames):
                os.link(clip / f"{number % DISTINCT_FRAMES + 1}.jpg", path / f"{number}.jpg")
    return path


def python(*arguments, **variables):
    """The seconds on the clock, those of CPU, and the output."""
    command, start, cpu = [sys.executable, *map(str, arguments)], time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, sum(os.times()[2:4]) - cpu, output


def speed(case, stream, folder, repeats):
    yardsticks = {"PyAV": DECODE_VIDEO} if stream.suffix else DECODE_IMAGES
    runs = [
        [
            python("-m", "sparse_ad", "project", stream, "-o", folder / "out.npy")[:2],
            *(python("-c", code, stream, **KEEP_FREED_MEMORY)[:2] for code in yardsticks.values()),
        ]
        for _ in range(repeats)
    ]
    if runs:
        ours, *theirs = np.min(runs, axis=0)
        for name, times in zip(yardsticks, theirs, strict=True):
            ratios = "ratio {:.2f} (of CPU time {:.2f})".format(*ours / times)
            print(f"{case}: {name} {times[0]:.2f} s, project {ours[0]:.2f} s, {ratios}", flush=True)


def awkward_streams(folder):
    """Large frames in each kind of source, with options that hold more."""
    film = two_cameras(40, size=96, turns=(2, 3, -1))[0][0].repeat(11, axis=1).repeat(10, axis=2)
    makers = {
        "hd.mp4": lambda path: write_video(path, film, refs="16", bf="8"),
        "hd.avi": lambda path: write_video(path, film),
        "hd-10-bit.mkv": lambda path: write_video(path, film, "libx264", "yuv444p10le"),
        "hd-png": lambda path: write_images(path, film, "{}.png"),
        "hd-16-bit.tif": lambda path: tifffile.imwrite(path, film * np.uint16(257), compression="zlib"),
        "hd-float.tif": lambda path: tifffile.imwrite(path, film[:16].astype("f4"), photometric="rgb"),
        "hd.zarr": lambda path: zarr.create_array(path, data=film, chunks=(8, *film.shape[1:])),
    }
    for name, make in makers.items():
        if not (folder / name).exists():
            make(folder / name)
        yield (folder / name,)
    yield folder / "hd-png", "--project", "none"
    yield folder / "hd-16-bit.tif", "--grey", "--resize", "200x100"
    yield make_stream(folder, "", (96, 48), 100_000), "--project", "512"
    yield (make_stream(folder, ".mp4", (1920, 1080), 6000),)


def limits(folder):
    """The peak of anonymous memory under the smallest limit that a refusal names, and under twice that."""
    for stream, *options in awkward_streams(folder):
        command = ["project", stream, "-o", folder / "out.npy", *options, "--memory"]
        refusal = subprocess.run([sys.executable, "-m", "sparse_ad", *command, "1MiB"], capture_output=True, text=True)
        least = int(re.search(r"would do is (\d+)MiB", refusal.stderr)[1])
        peaks = [f"{watched(*command, f'{limit}MiB')[1] / 2**20:.0f} of {limit} MiB" for limit in (least, 2 * least)]
        print(stream.name, *options, ", ".join(peaks), flush=True)


def main():
    cases = [*SPEED_CASES, "memory", "limits"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=cases, metavar="CASE", help=", ".join(cases))
    parser.add_argument("--repeats", type=int, default=3, help="the fastest is reported; 0 only makes the inputs")
    parser.add_argument("--frames", type=int, help="the length of the timed streams")
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(exist_ok=True)
    # Both sides start from bytecode, as after `pip install`. Some installers write none, and some systems forbid it.
    os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder.resolve() / "bytecode")}
    for case in arguments.cases:
        if case == "limits":
            limits(folder)
            continue
        if case == "memory":
            for suffix, n_frames in (".mp4", 10_000), (".mp4", 100_000), ("", 10_000), ("", 100_000):
                stream = make_stream(folder, suffix, (96, 48), n_frames)
                if arguments.repeats:
                    peak = int(python("-c", PEAK_MEMORY, "project", stream, "-o", folder / "out.npy")[2].split()[-1])
                    print(f"{stream.name}: peak {peak * 1024 / 1e6:.1f} MB, output {n_frames * 256 / 1e6:.1f} MB")
            continue
        suffix, size, n_frames = SPEED_CASES[case]
        speed(case, make_stream(folder, suffix, size, arguments.frames or n_frames), folder, arguments.repeats)


if __name__ == "__main__":
    main()
