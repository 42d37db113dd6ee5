package dev.gradwire.internal.jni;

import ai.djl.ndarray.NDArray;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Writes tables into a model's file, and reads them back, a block at a time. A table is its
 * TableState and then Rows, as in proto/table.proto. Each follows its size as an int, and a size of
 * 0 ends the table.
 */
public final class TableStreams {
  private TableStreams() {}

  public static void write(List<NDArray> anchors, DataOutputStream out) throws IOException {
    for (NDArray anchor : anchors) {
      try (NativeHandle scan =
          new NativeHandle(Native.openScan(handleOf(anchor)), Native::destroyScan)) {
        byte[] message = Native.scanState(scan.handle());
        for (long block = 0; message.length > 0; block++) {
          out.writeInt(message.length);
          out.write(message);
          message = Native.scanBlock(scan.handle(), block);
        }
        out.writeInt(0);
      }
    }
  }

  /** No table changes unless all can be read. */
  public static void read(List<NDArray> anchors, DataInputStream in) throws IOException {
    List<NativeHandle> all = new ArrayList<>();
    try {
      for (NDArray anchor : anchors) {
        NativeHandle rows =
            new NativeHandle(Native.newRows(handleOf(anchor), next(in)), Native::destroyRows);
        all.add(rows);
        for (byte[] block = next(in); block.length > 0; block = next(in)) {
          Native.addRows(rows.handle(), block);
        }
      }
      for (int i = 0; i < all.size(); i++) {
        Native.replaceRows(handleOf(anchors.get(i)), all.get(i).handle());
      }
    } finally {
      all.forEach(NativeHandle::close);
    }
  }

  private static byte[] next(DataInputStream in) throws IOException {
    int size = in.readInt();
    byte[] message = in.readNBytes(Math.max(size, 0));
    if (message.length != size) {
      throw new EOFException("the file is cut short or damaged in the middle of a table");
    }
    return message;
  }

  private static long handleOf(NDArray anchor) {
    return Handles.of(anchor.getName(), anchor);
  }
}
