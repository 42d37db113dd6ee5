package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;

import ai.djl.util.Float16Utils;
import dev.gradwire.proto.CompressedTensor;
import dev.gradwire.proto.Segment;
import dev.gradwire.shaded.protobuf.ByteString;
import java.io.IOException;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.BitSet;
import java.util.stream.IntStream;
import java.util.zip.CRC32C;

/** Decodes valid messages as the comments of compressed.proto say, with no code of Gradwire's. */
final class ReferenceDecoder {
  private static final int SEGMENT = 65536;

  private ReferenceDecoder() {}

  static float[] decode(byte[] bytes) throws IOException {
    CompressedTensor message = CompressedTensor.parseFrom(bytes);
    assertEquals(checksum(message), message.getCrc32C());
    float[] out = new float[message.getShapeList().stream().reduce(1L, (a, b) -> a * b).intValue()];
    for (int first = 0; first < out.length; first += SEGMENT) {
      Segment segment = message.getSegments(first / SEGMENT);
      int[] positions = positions(segment, Math.min(SEGMENT, out.length - first));
      for (int i = 0; i < positions.length; i++) {
        out[first + positions[i]] = value(segment, i, positions[i]);
      }
    }
    return out;
  }

  private static int checksum(CompressedTensor message) {
    CRC32C crc = new CRC32C();
    add(crc, message.getTypeValue(), message.getShapeCount());
    message.getShapeList().forEach(size -> add(crc, size));
    for (Segment each : message.getSegmentsList()) {
      add(crc, each.getFormatValue(), each.getPositionsCase().getNumber(), each.getSeed());
      add(crc, each.getCount(), each.getLevels(), each.getBucket(), each.getBucketOffset());
      crc.update(each.getGaps().concat(each.getBitmap()).toByteArray());
      crc.update(each.getScales().concat(each.getValues()).toByteArray());
    }
    return (int) crc.getValue();
  }

  private static void add(CRC32C crc, long... numbers) {
    for (long number : numbers) {
      crc.update(ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN).putLong(number).flip());
    }
  }

  private static int[] positions(Segment segment, int size) {
    switch (segment.getPositionsCase()) {
      case GAPS:
        return fromGaps(segment.getGaps(), segment.getCount(), size);
      case BITMAP:
        return BitSet.valueOf(segment.getBitmap().toByteArray()).stream().toArray();
      case SEED:
        return fromSeed(segment.getSeed(), segment.getCount(), size);
      default:
        return IntStream.range(0, size).toArray();
    }
  }

  private static int[] fromGaps(ByteString gaps, int count, int size) {
    int[] positions = new int[count];
    int width = 0;
    while (count > 0 && count << width + 1 <= size) {
      width++;
    }
    int bit = (count * width + 7) / 8 * 8;
    for (int i = 0; i < count; i++) {
      int gap = (int) bits(gaps, i * width, width);
      while (bits(gaps, bit++, 1) == 0) {
        gap += 1 << width;
      }
      positions[i] = gap + (i == 0 ? 0 : positions[i - 1] + 1);
    }
    return positions;
  }

  private static int[] fromSeed(long seed, int count, int size) {
    BitSet chosen = new BitSet();
    long state = seed;
    for (int j = size - count; j < size; j++) {
      state += 0x9E3779B97F4A7C15L;
      long z = (state ^ state >>> 30) * 0xBF58476D1CE4E5B9L;
      z = (z ^ z >>> 27) * 0x94D049BB133111EBL;
      BigInteger x = new BigInteger(Long.toUnsignedString(z ^ z >>> 31));
      int t = x.multiply(BigInteger.valueOf(j + 1)).shiftRight(64).intValue();
      chosen.set(chosen.get(t) ? j : t);
    }
    return chosen.stream().toArray();
  }

  private static float value(Segment segment, int index, int position) {
    ByteString values = segment.getValues();
    ByteString scales = segment.getScales();
    switch (segment.getFormat()) {
      case FLOAT32:
        return floatAt(values, 4 * index);
      case FLOAT64:
        return (float) Double.longBitsToDouble(bits(values, 64 * index, 64));
      case FLOAT16:
        return Float16Utils.halfToFloat((short) bits(values, 16 * index, 16));
      case BFLOAT16:
        return Float.intBitsToFloat((int) bits(values, 16 * index, 16) << 16);
      case INT8:
        return onGrid(bits(values, 8 * index, 8), scales.substring(index / 256 * 5));
      case INT4:
        return onGrid(bits(values, 4 * index, 4), scales.substring(index / 256 * 5));
      case SIGN:
        return floatAt(scales, 0) * (1 - 2 * bits(values, index, 1));
      case LEVELS:
        int width = BigInteger.valueOf(segment.getLevels() - 1).bitLength() + 1;
        long q = bits(values, width * index, width);
        int bucket = (int) ((segment.getBucketOffset() + position) / segment.getBucket());
        float magnitude = (float) (q / 2 + 1) / segment.getLevels() * floatAt(scales, 4 * bucket);
        return q % 2 == 0 ? magnitude : -magnitude;
      default:
        throw new IllegalArgumentException("unknown format " + segment.getFormatValue());
    }
  }

  private static float onGrid(long q, ByteString grid) {
    return (q - bits(grid, 32, 8)) * floatAt(grid, 0);
  }

  private static float floatAt(ByteString bytes, int offset) {
    return Float.intBitsToFloat((int) bits(bytes, 8 * offset, 32));
  }

  private static long bits(ByteString bytes, int first, int width) {
    long number = 0;
    for (int i = 0; i < width; i++) {
      number |= (long) (bytes.byteAt((first + i) / 8) >> (first + i) % 8 & 1) << i;
    }
    return number;
  }
}
