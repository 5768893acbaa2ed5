#pragma once

#include <sparse_attn/sparse_attn.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Two queries over five keys with equal scores and the values 1 to 5. */
sparse_attn_status runWindowFromC(double window, float out[2], float lse[2]);

#ifdef __cplusplus
}
#endif
