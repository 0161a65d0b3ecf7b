/* Chooses the foreign calls that Python inspects: the first ones from each line with each kind of layout, those with a
 * new shape or with numbers of a new sort, and then ever fewer. */
#pragma once

#include "context/threads.h"

bool sampling_is_due(Call *call);
/* Makes the next call with this `ForeignCall.key` due. */
void sampling_request(uint64_t key);
/* The same for a weak reason, which counts only the first few times. */
void sampling_suspect(uint64_t key);
/* How many calls there have been to choose from. */
uint64_t sampling_calls(void);
