import pickle

import av
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from films import write_images, write_video
from PIL import Image

from sparse_ad import FrameProjection, FrameStream
from sparse_ad.datasets import two_cameras
from sparse_ad.io.frames import check_aligned


@pytest.fixture(scope="module")
def film():
    return two_cameras(70, size=16, turns=(1.3, 2.1, 0.7))[0][0]


def frames_of(source, **options):
    return np.array(list(FrameStream(source, **options)))


def test_every_lossless_source_gives_the_same_rows(film, tmp_path):
    write_images(tmp_path / "png", film, "Shot {}.PNG")
    for stray in ".DS_Store", "Thumbs.db", "._Shot 1.PNG", "notes.txt":
        (tmp_path / "png" / stray).write_bytes(b"\0")
    write_images(tmp_path / "tif", film, "{}.tif")
    write_video(tmp_path / "a.MKV", film, "ffv1", "bgr0")
    tifffile.imwrite(tmp_path / "stack.tif", film, compression="lzw")
    tifffile.imwrite(tmp_path / "planes.tif", np.moveaxis(film, 3, 1), imagej=True, metadata={"axes": "TCYX"})
    tifffile.imwrite(tmp_path / "large.tif", film, imagej=True, truncate=True)
    for frame in film:
        tifffile.imwrite(tmp_path / "appended.tif", frame, append=True)
    np.save(tmp_path / "a.npy", film)
    zarr.save_array(tmp_path / "a.zarr", film)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan/frames", data=film, chunks=(16, *film.shape[1:]))
        file["time"] = np.arange(70)
    expected = FrameProjection().transform(film)
    tiffs = "stack.tif", "planes.tif", "large.tif", "appended.tif"
    for name in "png", "png/*.PNG", "tif", "a.MKV", *tiffs, "a.npy", "a.zarr", "a.h5:scan/frames":
        np.testing.assert_array_equal(FrameProjection().transform(tmp_path / name, n_jobs=2), expected, name)
        np.testing.assert_array_equal(frames_of(tmp_path / name, offset=5, stride=9), film[5::9], name)


@pytest.mark.parametrize(
    ("name", "codec", "options", "seekable"),
    [
        ("a.mp4", "libx264", {"g": "12"}, True),
        ("a.mkv", "libx264", {"x264-params": "keyint=12:open-gop=1"}, True),
        ("a.mp4", "libx264", {"x264-params": "keyint=24:intra-refresh=1"}, True),
        ("a.webm", "libvpx-vp9", {"g": "12"}, True),
        ("a.avi", "libx264", {"g": "12"}, False),
        ("a.mpg", "mpeg2video", {}, False),
    ],
)
def test_any_range_of_a_video_matches_decoding_it_whole(film, tmp_path, name, codec, options, seekable):
    path = write_video(tmp_path / name, film, codec, **options)
    with av.open(str(path)) as container:
        whole = np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    stream = pickle.loads(pickle.dumps(FrameStream(path)))  # as if sent to a worker
    assert (stream.length, stream.source.seekable, stream.gaps()) == (70, seekable, [])
    for start in 0, 1, 23, 24, 35, 41, 47, 66, 69:
        np.testing.assert_array_equal(list(stream.part(start, start + 15)), whole[start : start + 15])
    np.testing.assert_array_equal(list(stream.at(np.array([30, 31, 50]))), whole[[30, 31, 50]])


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4", "a.ts"])
def test_a_video_cut_short_is_refused(film, tmp_path, name):
    path = write_video(tmp_path / name, film, *(() if name == "a.ts" else ("mjpeg", "yuvj420p")))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 + 1])
    with pytest.raises(ValueError, match=name):
        frames_of(path)


@pytest.mark.parametrize("seconds_of_sound", [1, 2.4, 5])
def test_sound_neither_hides_a_cut_nor_passes_for_one(film, tmp_path, seconds_of_sound):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        video = container.add_stream("ffv1", 30, width=32, height=16, pix_fmt="bgr0")
        sound = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * seconds_of_sound)), "f4"), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode())
        for frame in [*(av.VideoFrame.from_ndarray(image, "rgb24") for image in film), None]:
            container.mux(video.encode(frame))
    np.testing.assert_array_equal(frames_of(path), film)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(ValueError, match="cut short"):
        FrameStream(path)


def test_a_title_in_latin_1_does_no_harm(film, tmp_path):
    path = write_video(tmp_path / "a.avi", film, "ffv1", "bgr0")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    np.testing.assert_array_equal(frames_of(path), film)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "libx264"), ("a.avi", "mpeg4")],
)
def test_a_video_tells_when_each_frame_was_taken(film, tmp_path, name, codec):
    ticks = np.delete(np.arange(74), [5, 6, 20, 50])
    times = FrameStream(write_video(tmp_path / name, film, codec, times=ticks, rate=25)).source.times
    np.testing.assert_allclose(times - times[0], ticks / 25, atol=1e-3)


def test_a_damaged_video_frame_is_named(film, tmp_path):
    path = write_video(tmp_path / "a.mp4", film, bf="0")
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[40]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    with pytest.raises(ValueError, match=r"cannot read frame 40 of .*a\.mp4"):
        frames_of(path)


def test_a_tiff_cut_short_is_refused(film, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", film, compression="zlib", metadata=None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"a\.tif.* cut short"):
        frames_of(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-60]), r"cannot read frame 49 of .*50\.JPG"),
        (lambda path: Image.new("RGB", (9, 9)).save(path), r"frame 49 of .*50\.JPG.* 9x9 pixels"),
        (lambda path: Image.open(path).save(path.with_suffix(".png")), "name the same frame"),
    ],
)
def test_a_bad_image_is_named(film, tmp_path, spoil, message):
    spoil(write_images(tmp_path, film, "{}.JPG") / "50.JPG")
    with pytest.raises(ValueError, match=message):
        FrameProjection().transform(tmp_path, n_jobs=2)


def test_streams_that_lost_different_frames_do_not_pair_up(film, tmp_path):
    (write_images(tmp_path / "a", film) / "11.jpg").unlink()
    same = write_video(tmp_path / "same.mp4", film[:69], times=np.delete(np.arange(70), 10).tolist())
    other = write_video(tmp_path / "other.mp4", film[:69], times=np.delete(np.arange(70), 30).tolist())
    folder = FrameStream(tmp_path / "a")
    check_aligned([folder, FrameStream(same)])
    with pytest.raises(ValueError, match=r"missing just before frame 10 of .*12\.jpg"):
        check_aligned([folder, FrameStream(other)])
    check_aligned([folder, FrameStream(other)], ignore_gaps=True)
    with pytest.raises(ValueError, match="gives 69 frames and the array gives 70"):
        check_aligned([folder, FrameStream(film)])


@pytest.mark.parametrize("axes", ["TCYX", "CTYX"])
def test_ome_frames_follow_the_axes(film, tmp_path, axes):
    stack = film.transpose(["TYXC".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, photometric="minisblack", metadata={"axes": axes})
    np.testing.assert_array_equal(frames_of(tmp_path / "a.ome.tif"), film)


@pytest.mark.parametrize("kind", [{"ome": True}, {"compression": "zlib"}, {}])
def test_series_follow_each_other_unless_one_is_chosen(film, tmp_path, kind):
    for name, second in ("same.tif", film[40:]), ("other.tif", film[40:, :8]):
        with tifffile.TiffWriter(tmp_path / name, ome="ome" in kind) as tiff:
            for part in film[:40], second:
                options = {"photometric": "minisblack", "compression": kind.get("compression")}
                tiff.write(np.moveaxis(part, 3, 1), metadata={"axes": "TCYX"}, **options)
    np.testing.assert_array_equal(frames_of(tmp_path / "same.tif"), film)
    np.testing.assert_array_equal(frames_of(tmp_path / "other.tif:2"), film[40:, :8])
    with pytest.raises(ValueError, match=r"2 series differ in size: choose one, as in .*other\.tif:1"):
        FrameStream(tmp_path / "other.tif")


@pytest.mark.parametrize("planes_per_file", [1, 4])
def test_ome_over_several_files(film, tmp_path, planes_per_file):
    frames = film[:10, :, :, :2]
    planes = np.moveaxis(frames, 3, 1).reshape(-1, planes_per_file, 16, 32)
    listed = "".join(
        f'<TiffData FirstT="{at // 2}" FirstC="{at % 2}" IFD="{at % planes_per_file}" PlaneCount="1">'
        f'<UUID FileName="{at // planes_per_file}.ome.tif">urn:uuid:{at // planes_per_file}</UUID></TiffData>'
        for at in range(20)
    )
    for number, pages in enumerate(planes):
        description = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{number}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
            f'SizeX="32" SizeY="16" SizeC="2" SizeZ="1" SizeT="10">{listed}</Pixels></Image></OME>'
        )
        options = {"description": description, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(tmp_path / f"{number}.ome.tif", pages, **options)
    for source in tmp_path, tmp_path / "2.ome.tif":
        np.testing.assert_array_equal(frames_of(source), frames)
    if planes_per_file == 1:
        np.testing.assert_array_equal(frames_of(tmp_path / "*[02468].ome.tif"), frames[..., :1])
    (tmp_path / "3.ome.tif").unlink()
    with pytest.raises(ValueError, match="missing"):
        FrameStream(tmp_path / "0.ome.tif")
