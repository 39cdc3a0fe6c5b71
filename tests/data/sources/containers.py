"""The bytes of files that hold tables, arrays or other files."""

import io
import tarfile
import zipfile

import h5py
import pyarrow as pa
import pyarrow.parquet as pq


def saved(write, *arguments, **keywords):
    write(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def parquet(table):
    return saved(lambda file: pq.write_table(table, file, row_group_size=5))


def arrow(table):
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def tar(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member, data = (
                tarfile.TarInfo(name),
                content.encode() if isinstance(content, str) else content,
            )
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def hdf5(arrays):
    with h5py.File(file := io.BytesIO(), "w") as groups:
        for name, array in arrays.items():
            groups[name] = array
    return file.getvalue()
