"""What a trait is modelled by. `base.TraitModel` is the interface, and every other module is one model."""
