/**
 * Follows a DJL program through its training, and tells the core, which has the life cycle. It uses
 * the other internal packages, and none of them uses it.
 */
package dev.gradwire.internal.run;
