package dev.gradwire.internal.djl;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.reflect.Field;

/**
 * A field that DJL does not expose and Gradwire needs. Any method may throw {@link
 * UnreachableField}.
 */
final class PrivateField {
  private final Field field;

  PrivateField(Class<?> owner, String name) {
    try {
      field = owner.getDeclaredField(name);
      field.setAccessible(true);
    } catch (NoSuchFieldException | RuntimeException e) {
      throw new UnreachableField(owner, name, e);
    }
  }

  /** Checks that the field is declared with this type, or a subtype. */
  PrivateField require(Class<?> type) {
    if (!type.isAssignableFrom(field.getType())) {
      throw unreachable(new ClassCastException(field.getType() + " is not " + type));
    }
    return this;
  }

  <T> T get(Object instance, Class<T> type) {
    try {
      return type.cast(field.get(instance));
    } catch (IllegalAccessException | ClassCastException e) {
      throw unreachable(e);
    }
  }

  VarHandle toHandle() {
    try {
      return MethodHandles.privateLookupIn(field.getDeclaringClass(), MethodHandles.lookup())
          .unreflectVarHandle(field);
    } catch (IllegalAccessException e) {
      throw unreachable(e);
    }
  }

  void set(Object instance, Object value) {
    try {
      field.set(instance, value);
    } catch (IllegalAccessException | IllegalArgumentException e) {
      throw unreachable(e);
    }
  }

  private UnreachableField unreachable(Exception cause) {
    return new UnreachableField(field.getDeclaringClass(), field.getName(), cause);
  }
}
