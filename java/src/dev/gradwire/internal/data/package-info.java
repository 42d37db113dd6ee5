/**
 * Which batches each worker trains on, in an order that the seed decides, and how far a run has
 * come in them. Of the internal packages it uses {@code jni} and {@code djl}.
 */
package dev.gradwire.internal.data;
