package dev.gradwire.internal.djl;

import ai.djl.engine.Engine;
import dev.gradwire.GradwireException;
import dev.gradwire.internal.jni.NativeLoader;

/** This DJL lacks the field, hides it, or gives it another type. */
public final class UnreachableField extends GradwireException {
  private static final long serialVersionUID = 1L;

  UnreachableField(Class<?> owner, String name, Exception cause) {
    super(
        String.format(
            "Gradwire needs the field %s.%s, and cannot reach it in DJL %s (%s). Use DJL %s, on"
                + " the class path.",
            owner.getName(), name, Engine.getDjlVersion(), cause, NativeLoader.DJL_VERSIONS),
        cause);
  }
}
