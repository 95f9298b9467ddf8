import { Module } from '@nestjs/common';
import { LoginController } from './login.controller.js';
import { LoginService } from './login.service.js';
import { UserRepository } from './user.repository.js';

@Module({ controllers: [LoginController], providers: [LoginService, UserRepository] })
export class LoginModule {}
