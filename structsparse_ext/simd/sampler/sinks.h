/* What the folds and the code that lays out their memory agree on. */
#ifndef SS_SINKS_H
#define SS_SINKS_H

#include "table.h"

/* A running sum has two levels, so that a term passes few roundings. Slot 0 holds the latest columns, slot 1 those
 * before them, and slot 2 is scratch. */
#define SS_RUNNING_SLOTS 3
#define SS_RUNNING_STEP 256 /* columns after which slot 0 moves into slot 1 */

#endif
