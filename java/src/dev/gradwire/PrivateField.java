package dev.gradwire;

import ai.djl.engine.Engine;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.reflect.Field;

/**
 * A field that DJL does not expose and Gradwire needs. Any method may throw {@link Unreachable}.
 */
final class PrivateField {
  private final Field field;

  PrivateField(Class<?> owner, String name) {
    try {
      field = owner.getDeclaredField(name);
      field.setAccessible(true);
    } catch (NoSuchFieldException | RuntimeException e) {
      throw new Unreachable(owner, name, e);
    }
  }

  /** Checks that the field is declared with this type, or a subtype. */
  void require(Class<?> type) {
    if (!type.isAssignableFrom(field.getType())) {
      throw unreachable(new ClassCastException(field.getType() + " is not " + type));
    }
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

  private Unreachable unreachable(Exception cause) {
    return new Unreachable(field.getDeclaringClass(), field.getName(), cause);
  }

  /** This DJL lacks the field, hides it, or gives it another type. */
  static final class Unreachable extends GradwireException {
    private static final long serialVersionUID = 1L;

    private Unreachable(Class<?> owner, String name, Exception cause) {
      super(
          String.format(
              "Gradwire needs the field %s.%s, and cannot reach it in DJL %s (%s). Use DJL %s, on"
                  + " the class path.",
              owner.getName(), name, Engine.getDjlVersion(), cause, NativeLoader.DJL_VERSIONS),
          cause);
    }
  }
}
