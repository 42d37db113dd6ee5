package dev.gradwire.examples;

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.util.Arrays;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;

/** An array of unsigned bytes in MNIST's IDX format. */
final class IdxFile {
  /** The most that a file may hold. As floats it takes four times as much memory. */
  static final int MAX_BYTES = 1 << 28;

  private static final int UNSIGNED_BYTES = 0x0800;
  private static final int GZIP_FIRST_BYTE = 0x1f;

  final int[] shape;
  final byte[] data;

  private IdxFile(int[] shape, byte[] data) {
    this.shape = shape;
    this.data = data;
  }

  /** Reads and closes a plain or gzipped file of the given rank. Errors call it {@code name}. */
  static IdxFile read(String name, InputStream file, int rank) throws IOException {
    try (InputStream in = new BufferedInputStream(file)) {
      in.mark(1);
      boolean gzipped = in.read() == GZIP_FIRST_BYTE;
      in.reset();
      return parse(name, new DataInputStream(gzipped ? new GZIPInputStream(in) : in), rank);
    } catch (EOFException e) {
      throw new IOException(name + " is cut short", e);
    } catch (ZipException e) {
      throw new IOException(name + " is a damaged gzip file: " + e.getMessage(), e);
    }
  }

  private static IdxFile parse(String name, DataInputStream in, int rank) throws IOException {
    int magic = in.readInt();
    if (magic != UNSIGNED_BYTES + rank) {
      throw new IOException(
          String.format(
              "%s is not an IDX file of bytes in %d dimensions: it starts with 0x%08x, not 0x%08x",
              name, rank, magic, UNSIGNED_BYTES + rank));
    }
    int[] shape = new int[rank];
    double size = 1;
    for (int i = 0; i < rank; i++) {
      shape[i] = in.readInt();
      size *= Integer.toUnsignedLong(shape[i]);
    }
    if (size == 0 || size > MAX_BYTES) {
      throw new IOException(
          String.format(
              "%s has the shape %s, but must hold from 1 to %,d bytes",
              name, Arrays.toString(shape), MAX_BYTES));
    }
    byte[] data = in.readNBytes((int) size);
    if (data.length < size) {
      throw new EOFException();
    }
    if (in.read() != -1) {
      throw new IOException(name + " is longer than its shape " + Arrays.toString(shape) + " says");
    }
    return new IdxFile(shape, data);
  }
}
