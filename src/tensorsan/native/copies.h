/* lost-write: follows the copies that look like views, such as `x[mask]`, from their making to their end. */
#pragma once

#include "threads.h"

void copy_made(const Call *call, Block *copy, BlockRef source, bool seems_a_view);
/* Takes the mark off, if the block has one. */
void copy_read(Block *copy);
void copy_written(Thread *thread, Call *call, Block *copy);
/* Foreign code has run, and may have read a copy whose address it got earlier. */
void copies_may_be_read(Thread *thread, const Call *call);

/* For a copy that was written and never read. */
void copy_freed(Thread *thread, const Block *copy);
void copy_outlived_program(const Block *copy);

/* On a device, only a thread's newest copy is followed, and only while it is a temporary. A block stands in for it. */
void copy_made_on_device(Thread *thread, Call *call, const View *view, int device);
void copy_written_on_device(Thread *thread, Call *call, const View *view);
void copy_freed_on_device(const void *address);
