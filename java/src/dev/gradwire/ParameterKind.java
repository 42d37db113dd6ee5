package dev.gradwire;

/** What a parameter is for, as its type, its name and its shape tell. */
public enum ParameterKind {
  // In the order of the core's.

  /** A bias, other than a norm's. */
  BIAS,
  /** The scale or the bias of a batch norm, a layer norm or the like. */
  NORM,
  /** A table of tokens or positions. */
  EMBEDDING,
  /** Any other weight of two or more dimensions, convolutions included. */
  MATRIX,
  /** Any other vector or number. */
  OTHER
}
