/* The native stack, as it would be if tensorsan did not stand between torch's functions. */
#pragma once

/* Leaves out the frames from one return address out to the other, both included. */
void stack_hide(const void *innermost, const void *outermost);
/* For what `backtrace` has returned. Returns the new count. */
int stack_trim(void **frames, int count);
