/**
 * What Gradwire knows of a block: its parameters and their replicas, the files that it was saved
 * to, and the spec by which a federation narrows it. Of the internal packages it uses {@code jni}
 * and {@code djl}.
 */
package dev.gradwire.internal.model;
