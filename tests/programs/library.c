/* A library that times itself, or with RIVAL one that has functions of the runtime's names. */
#include <stdio.h>

#if defined(RIVAL)
#ifndef LEPTON
#define LEPTON "a tau lepton"
#endif
void tau_start_(const char *name, int length) { puts(LEPTON); }
void decay(void) { tau_start_("", 0); __asm__ volatile(""); }
void __cyg_profile_func_enter(void *function, void *caller) { puts("its own hook"); }
#elif defined(HEADER)
#include <TAU.h>
#else
void Tau_start(const char *), Tau_stop(const char *);
#endif

#ifndef RIVAL
void library_call(void) { Tau_start("library"); puts("called"); Tau_stop("library"); }
#endif
