"""Format detection by signature and by suffix. It imports no decoder."""

import re
from pathlib import Path, PurePath

from restorer.errors import UsageError

# The first suffix of each format is the one that a converted file gets.
SUFFIXES = {
    "tiff": (".tif", ".tiff", ".btf", ".tf8"),
    "png": (".png",),
    "jpeg": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "jp2": (".jp2", ".jpf", ".jpx", ".j2k", ".j2c"),
    "webp": (".webp",),
    "bmp": (".bmp",),
    "pnm": (".pnm", ".pgm", ".ppm", ".pbm"),
}
_SIGNATURES = {
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "jp2": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "pnm": rb"P[1-6]\s+(?:#|\d+\s)",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_RAW_SUFFIXES = (
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mos mrw nef nrw orf pef raf rw2 rwl sr2 srw x3f"
)
SCANNER_RAW_SUFFIXES = (".dng", ".nef")  # film scanners store plain RGB under these
RAW_UNSUPPORTED_MESSAGE = "camera raw files are not supported: develop them to TIFF first"
UNSUPPORTED_SUFFIXES = {
    f".{suffix}": RAW_UNSUPPORTED_MESSAGE for suffix in _RAW_SUFFIXES.split()
} | {
    f".{name.lower()}": f"{name} files are not supported: export them to TIFF first"
    for name in ("GIF", "HEIC", "HEIF", "AVIF", "JXL", "PSD", "PSB")
}
_IMAGE_SUFFIXES = {suffix for group in SUFFIXES.values() for suffix in group} | {
    *UNSUPPORTED_SUFFIXES
}

# Formats that can hold a scan and are not read. A run names such files when it skips them.
_SKIPPED_SUFFIXES = {
    "PDF": "pdf", "DjVu": "djvu djv", "TGA": "tga", "PCX": "pcx dcx", "OpenEXR": "exr",
    "Radiance HDR": "hdr", "DPX": "dpx cin", "DICOM": "dcm dicom", "FITS": "fits fit fts",
    "JPEG XR": "jxr wdp hdp", "JPEG-LS": "jls", "JPEG 2000 variant": "jph jhc jpm jpc mj2",
    "Photo CD": "pcd", "PICT": "pict pct pic", "PostScript": "eps ps ai", "GIMP": "xcf",
    "SGI": "sgi rgb rgba bw", "Sun raster": "ras", "PAM": "pam", "PFM": "pfm", "QOI": "qoi",
    "IFF": "iff lbm", "FlashPix": "fpx", "MrSID": "sid", "ECW": "ecw", "JBIG": "jbg jb2 jbig2",
    "HEIF": "hif", "DIB": "dib", "Paint Shop Pro": "psp pspimage", "Affinity": "afphoto",
    "raw": "raw fff",
}  # fmt: skip
_SKIPPED_BY_SUFFIX = {
    f".{suffix}": name for name, group in _SKIPPED_SUFFIXES.items() for suffix in group.split()
}
_SKIPPED_SIGNATURES = {
    "GIF": rb"GIF8[79]a",
    "PDF": rb"%PDF-",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "Photoshop": rb"8BPS\0[\1\2]",
    "HEIF, AVIF or CR3": rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1|avi[fs]|crx )",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "DPX": rb"SDPX|XPDS|\x80\x2a\x5f\xd7",
    "DICOM": rb".{128}DICM",
    "DjVu": rb"AT&TFORM",
    "FITS": rb"SIMPLE  =",
    "GIMP": rb"gimp xcf",
    "PCX": rb"\x0a[\0\2-\5]\x01[\1\2\4\x08]",
    "PAM or PFM": rb"P[7Ff]\s+(?:WIDTH|#|\d)",
    "QOI": rb"qoif",
    "SGI": rb"\x01\xda[\0\1][\1\2]",
    "Sun raster": rb"\x59\xa6\x6a\x95",
    "TGA": rb".\0[\2\3\x0a\x0b]\0{9}....[\x08\x10\x18\x20]",
    "camera raw": rb"FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|FOVb|\0MRM|II.{4}HEAPCCDR",
}


def identify_unsupported_image(path: Path) -> str | None:
    """Return the name of the unsupported image format of `path`, by its suffix or signature."""
    if name := _SKIPPED_BY_SUFFIX.get(path.suffix.lower()):
        return name
    with path.open("rb", buffering=0) as file:
        header = file.read(132)
    signatures = _SKIPPED_SIGNATURES.items()
    return next((name for name, regex in signatures if re.match(regex, header, re.DOTALL)), None)


def detect_format(path: Path) -> str | None:
    with path.open("rb", buffering=0) as file:
        match = _SIGNATURE.match(file.read(64))
    return match.lastgroup if match else None


def get_format_by_suffix(suffix: str) -> str | None:
    return next((name for name, group in SUFFIXES.items() if suffix.lower() in group), None)


def check_output_suffix(path: Path) -> None:
    """Raise UsageError if `path` names a format that is never written, such as DNG."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UsageError(f"{path}: {path.suffix} files cannot be written: use .tif")


def remove_image_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if f"{dot}{suffix}".lower() in _IMAGE_SUFFIXES else name


def get_converted_name(name: str, to_format: str | None) -> str:
    """Return the name of the result of the source `name`."""
    if to_format in (None, "tiff") and name.lower().endswith(SCANNER_RAW_SUFFIXES):
        return name + ".tif"  # scanner programs often save NAME.tif beside NAME.dng
    if to_format is None or get_format_by_suffix(PurePath(name).suffix) == to_format:
        return name
    return remove_image_suffix(name) + SUFFIXES[to_format][0]
