package dev.gradwire.spark;

import ai.djl.MalformedModelException;
import ai.djl.Model;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.SequenceInputStream;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.stream.Collectors;

/** The parameters of a trained model, batch-norm statistics included. Immutable. */
public final class TrainedWeights implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final int CHUNK_BYTES = 16 << 20;

  /** In parts, since an array ends at 2 GiB. */
  private final byte[][] chunks;

  TrainedWeights(List<byte[]> chunks) {
    this.chunks = chunks.toArray(new byte[0][]);
  }

  /**
   * Gives a model these parameters. It need not be initialized.
   *
   * @param model one whose block is built as the workers' blocks were
   * @throws MalformedModelException if its block is another
   */
  public void loadInto(Model model) throws MalformedModelException {
    List<ByteArrayInputStream> parts =
        Arrays.stream(chunks).map(ByteArrayInputStream::new).collect(Collectors.toList());
    try (DataInputStream in =
        new DataInputStream(new SequenceInputStream(Collections.enumeration(parts)))) {
      model.getBlock().loadParameters(model.getNDManager(), in);
      if (in.read() >= 0) {
        throw new MalformedModelException("the trained block had more parameters than this one");
      }
    } catch (IOException e) {
      throw new MalformedModelException("this block is not the one that was trained", e);
    }
  }

  static List<byte[]> chunksOf(Model model) throws IOException {
    List<byte[]> chunks = new ArrayList<>();
    ByteArrayOutputStream last =
        new ByteArrayOutputStream() {
          @Override
          public synchronized void write(byte[] bytes, int offset, int length) {
            if (size() > 0 && length > CHUNK_BYTES - size()) {
              chunks.add(toByteArray());
              reset();
            }
            super.write(bytes, offset, length);
          }
        };
    model.getBlock().saveParameters(new DataOutputStream(last));
    chunks.add(last.toByteArray());
    return chunks;
  }
}
