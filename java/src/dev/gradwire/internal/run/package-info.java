/**
 * The life cycle of training: starting or resuming, stepping, saving, and leaving. It uses the
 * other internal packages, and none of them uses it.
 */
package dev.gradwire.internal.run;
