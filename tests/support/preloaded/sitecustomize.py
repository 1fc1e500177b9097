from hand_over import hand_over

hand_over()
