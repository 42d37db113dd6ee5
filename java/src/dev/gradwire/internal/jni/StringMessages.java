package dev.gradwire.internal.jni;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import dev.gradwire.GradwireException;
import dev.gradwire.proto.ElementType;
import dev.gradwire.proto.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntPredicate;
import java.util.zip.CRC32C;

/** Tensor messages of strings. DJL keeps a string array in Java, so it has no native tensor. */
public final class StringMessages {
  private static final int MAX_DIMENSIONS = 64;

  private StringMessages() {}

  public static byte[] serialize(NDArray array) {
    String[] strings = array.toStringArray();
    Tensor.Builder message = Tensor.newBuilder().setType(ElementType.ELEMENT_TYPE_STRING);
    Arrays.stream(array.getShape().getShape()).forEach(message::addShape);
    if (count(message.getShapeList()) != strings.length) {
      throw new GradwireException(
          "the array has " + strings.length + " strings, but the shape " + array.getShape());
    }
    List<ByteString> parts = new ArrayList<>();
    for (String string : strings) {
      if (string == null) {
        throw new GradwireException("a string of the array is null");
      }
      try {
        ByteBuffer utf8 = StandardCharsets.UTF_8.newEncoder().encode(CharBuffer.wrap(string));
        parts.add(ByteString.copyFrom(littleEndian(Integer.BYTES).putInt(utf8.remaining()).flip()));
        parts.add(ByteString.copyFrom(utf8));
      } catch (CharacterCodingException e) {
        throw new GradwireException("a string of the array holds half a surrogate pair", e);
      }
    }
    message.setData(ByteString.copyFrom(parts));
    return message.setCrc32C(checksum(message.build())).build().toByteArray();
  }

  public static NDArray deserialize(NDManager manager, byte[] bytes, IntPredicate allowsSize) {
    try {
      Tensor message = Tensor.parseFrom(bytes);
      long count = count(message.getShapeList());
      if (!message.hasCrc32C() || message.getCrc32C() != checksum(message)) {
        throw new GradwireException("the tensor message is damaged: its checksum does not match");
      }
      if (!allowsSize.test(message.getData().size())) {
        throw new GradwireException(
            "the strings have " + message.getData().size() + " bytes; raise the limit max_bytes");
      }
      Shape shape = new Shape(message.getShapeList());
      return manager.create(split(message.getData(), count), shape);
    } catch (InvalidProtocolBufferException e) {
      throw new GradwireException("the bytes are not a tensor message: " + e.getMessage(), e);
    }
  }

  private static String[] split(ByteString bytes, long count) {
    ByteBuffer data = bytes.asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
    List<String> strings = new ArrayList<>();
    while (data.remaining() >= Integer.BYTES && strings.size() < count) {
      int length = data.getInt();
      if (length < 0 || length > data.remaining()) {
        throw new GradwireException("a string is longer than the rest of its message");
      }
      try {
        strings.add(
            StandardCharsets.UTF_8.newDecoder().decode(data.slice().limit(length)).toString());
      } catch (CharacterCodingException e) {
        throw new GradwireException("a string of the message is not UTF-8", e);
      }
      data.position(data.position() + length);
    }
    if (data.hasRemaining() || strings.size() != count) {
      throw new GradwireException(
          "the data is not the " + count + " strings that its shape calls for");
    }
    return strings.toArray(new String[0]);
  }

  private static long count(List<Long> shape) {
    if (shape.size() > MAX_DIMENSIONS) {
      throw new GradwireException(
          "the shape has " + shape.size() + " dimensions, and the most is " + MAX_DIMENSIONS);
    }
    long product = 1;
    for (long size : shape) {
      if (size < 0 || size > Long.MAX_VALUE / product) {
        throw new GradwireException("the shape " + shape + " has a negative size or overflows");
      }
      product *= Math.max(size, 1);
    }
    return shape.contains(0L) ? 0 : product;
  }

  private static int checksum(Tensor message) {
    ByteBuffer words = littleEndian(Long.BYTES * (2 + message.getShapeCount()));
    words.putLong(message.getTypeValue()).putLong(message.getShapeCount());
    message.getShapeList().forEach(words::putLong);
    CRC32C crc = new CRC32C();
    crc.update(words.flip());
    message.getData().asReadOnlyByteBufferList().forEach(crc::update);
    return (int) crc.getValue();
  }

  private static ByteBuffer littleEndian(int size) {
    return ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
  }
}
