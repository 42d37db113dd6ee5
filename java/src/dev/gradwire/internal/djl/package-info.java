/**
 * All of Gradwire's reflection, and so all that it knows of DJL's private fields. A field that is
 * missing is an {@link dev.gradwire.internal.djl.UnreachableField}. Of the internal packages it
 * uses only {@code jni}.
 */
package dev.gradwire.internal.djl;
