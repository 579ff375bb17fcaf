// Computes in a goroutine.
package main

//go:noinline
func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func main() {
	result := make(chan int)
	go func() { result <- fibonacci(38) }()
	println(<-result)
}
