package dev.gradwire;

import ai.djl.engine.Engine;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.reflect.Field;

/** A field that DJL does not expose and Gradwire needs. */
final class PrivateField {
  private final Field field;

  /** Finds the field, or throws a {@link GradwireException} that names it. */
  PrivateField(Class<?> owner, String name) {
    try {
      field = owner.getDeclaredField(name);
      field.setAccessible(true);
    } catch (NoSuchFieldException | RuntimeException e) {
      throw new GradwireException(
          String.format(
              "Gradwire needs the field %s.%s, and cannot reach it in DJL %s (%s). Use DJL 0.34 to"
                  + " 0.36, on the class path.",
              owner.getName(), name, Engine.getDjlVersion(), e),
          e);
    }
  }

  <T> T get(Object instance, Class<T> type) {
    try {
      return type.cast(field.get(instance));
    } catch (IllegalAccessException | ClassCastException e) {
      throw new GradwireException("Gradwire cannot read " + field + ": " + e, e);
    }
  }

  VarHandle toHandle() {
    try {
      return MethodHandles.privateLookupIn(field.getDeclaringClass(), MethodHandles.lookup())
          .unreflectVarHandle(field);
    } catch (IllegalAccessException e) {
      throw new GradwireException("Gradwire cannot reach " + field + ": " + e, e);
    }
  }

  void set(Object instance, Object value) {
    try {
      field.set(instance, value);
    } catch (IllegalAccessException | IllegalArgumentException e) {
      throw new GradwireException("Gradwire cannot set " + field + ": " + e, e);
    }
  }
}
