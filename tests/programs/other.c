#ifdef __cplusplus
extern "C"
#endif
void from_other_file(void)
{
	__asm__ volatile("nop; nop");
}
